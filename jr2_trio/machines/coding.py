"""The loop that `task` and `pull_request` share: a coder works, a check runs, and a person reviews."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, TypeAlias

from pydantic import AliasChoices, BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeVar

from jr2_trio import (
    Acp,
    Agent,
    AgentFault,
    Command,
    Event,
    FindLeftBehind,
    LoadError,
    Open,
    State,
    ThinkingLevel,
    WorkspaceHandles,
)
from jr2_trio.outcomes import CommandOutcome

_INSTRUCTIONS = """\
You are a software engineer, working alone in a git worktree. Read the code before you change it, follow its
conventions, and keep the change to what the task needs. Run the project's tests if it has any. Commit your work
on the current branch, since only its commits are pushed, and do not push. Then finish, with a summary for the person
who will review it: what changed, how you checked it, and what you left undone."""

Text = Annotated[str, Field(pattern=r"\S")]
Check: TypeAlias = str | Sequence[str | Sequence[str]] | Command | None
"""A shell line; a list of commands, as for `setup`; or a Command."""


class CodingInput(BaseModel):
    branch: str | None = None
    model: str | None = Field(default=None, pattern=r"^[^/\s]+/\S+$", description="<provider>/<id>")
    thinking_level: ThinkingLevel | None = Field(
        default=None, validation_alias=AliasChoices("thinkingLevel", "thinking_level")
    )
    instance_id: SkipJsonSchema[str | None] = None
    """jr2 fills this in for a run's root."""


class Work(BaseModel):
    prompt: str = ""
    workspace: WorkspaceHandles
    model: str | None = None
    thinking_level: ThinkingLevel | None = None
    notes: list[str] = []
    """All that people have sent back from the Gate."""
    feedback: list[str] = []
    """What the coder is to hear next, from any source. It is emptied when the coder finishes."""
    summary: str | None = None
    """None until the coder finishes, and after a fault."""
    reason: str | None = None
    """Why the last Turn faulted, or why else the work is back at the Gate."""
    check: str | None = None
    """How the check ended: `passed`, or its outcome with the end of its output."""
    check_failures: int = 0
    """How many times in a row it has failed since a person last had a say."""
    left_behind: str | None = None
    """What a push would not send, as of the coder's last finish."""
    is_reminded: bool = False
    """The coder has just been sent back for that."""
    commit: str | None = None
    """The last commit that was pushed."""

    @property
    def worktree(self) -> str:
        return next(iter(self.workspace.repos.values()))


class Finish(Event):
    """The work is committed, and ready for review."""

    summary: Text


class Approve(Event):
    """Accept the work."""


class RequestChanges(Event):
    """Send the work back with notes."""

    notes: Text


W = TypeVar("W", bound=Work)


def add_coder(
    working: State[W], *, model: str | Open, program: Acp | None = None, finished: State[W], review: State[W]
) -> None:
    """Give the coder a Turn in `working`. It leads to `finished`, or after a fault to `review`."""
    working.turn(
        Agent("coder", model=model, program=program, instructions=_INSTRUCTIONS),
        prompt=_prompt,
        cwd=lambda work: work.worktree,
        continues=True,
        model=lambda work: work.model,
        thinking_level=lambda work: work.thinking_level,
    )
    working.on(Finish, to=finished, do=_keep_summary)
    working.on(AgentFault, to=review, do=_keep_fault)


def add_reminder(body: State[W], *, finished: State[W], working: State[W]) -> State[W]:
    """The state that sends the coder back, once, for work that a push would leave behind. Then the reviewer is told."""

    def is_news(work: Work, left_behind: str | None) -> bool:
        return left_behind not in (None, work.left_behind) and not work.is_reminded

    inspecting = body.state("inspecting")
    look = inspecting.invoke(FindLeftBehind("inspect"))
    look.on_ok(to=working, when=is_news, do=_remind)
    look.on_ok(to=finished, do=_keep_left_behind)
    return inspecting


def add_check(
    body: State[W], check: Command | None, *, retries: int, passed: State[W], working: State[W], review: State[W]
) -> State[W]:
    """The state that checks finished work; with no check, that is `passed`.

    A failure goes back to `working` up to `retries` times in a row, and then to `review`.
    """
    if check is None:
        return passed
    if type(retries) is not int or retries < 0:
        raise LoadError(f"check_retries is a whole number from 0; got {retries!r}.")

    def has_retries(work: Work, outcome: CommandOutcome) -> bool:
        return work.check_failures < retries

    def keep_failure(work: Work, outcome: CommandOutcome) -> None:
        work.check, work.check_failures = str(outcome), work.check_failures + 1
        argv = [] if isinstance(check.argv, Open) else [str(word) for word in check.argv]
        line = argv[2] if len(argv) == 3 and argv[:2] == ["sh", "-c"] else shlex.join(argv)
        work.feedback.append(f"The check `{line}` failed. Mend that, commit, and finish again.\n\n{quoted(work.check)}")

    checking = body.state("checking")
    call = checking.invoke(check)
    call.on_ok(to=passed, do=_keep_pass)
    call.on_outcome(to=working, when=has_retries, do=keep_failure)
    call.on_outcome(to=review, do=keep_failure)
    return checking


def add_review(
    review: State[W], *, approved: State[W], working: State[W], meta: Callable[[W], Mapping[str, object]] | None = None
) -> None:
    """Open the Gate at which a person approves the work. `meta` adds to what it shows."""

    def shown(work: W) -> dict[str, object]:
        told = {"summary": work.summary, "reason": work.reason, "check": work.check, "leftBehind": work.left_behind}
        told_too = meta(work) if meta else {}
        place = {"branch": work.workspace.branch, "worktree": work.worktree}
        return {name: value for name, value in {**told, **told_too}.items() if value is not None} | place

    review.gate(meta=shown)
    review.on(Approve, to=approved)
    review.on(RequestChanges, to=working, do=keep_notes)


def check_command(check: Check, slot: str | None = None) -> Command | None:
    """The Command for a `check=` option. Its commands run in order, up to the first that fails."""
    if check is None or isinstance(check, Command):
        return check
    commands = [check] if isinstance(check, str) else check
    try:
        lines = [command if isinstance(command, str) else shlex.join(command) for command in commands]
    except TypeError:
        lines = []
    if not lines or any(not line.strip() or line.startswith("-") for line in lines):
        raise LoadError(f'check is a shell line or a list of them, as in ["ruff check", "pytest -q"]; got {check!r}.')
    script = lines[0] if len(lines) == 1 else " && ".join(shlex.join(["sh", "-c", line]) for line in lines)
    return Command("check", ["sh", "-c", script], slot=slot, timeout="30m", tail=8192, idempotent=True)


def quoted(text: str) -> str:
    """Somebody else's words, marked on every line, so that none of them can pass for ours."""
    return "\n".join(f"> {line}" for line in text.splitlines())


def _prompt(work: Work) -> str:
    if work.summary is not None:
        return "\n\n".join(work.feedback)
    # This is the first Turn, or it follows a fault, which may have taken the conversation with it.
    parts = [work.prompt, f"Work in {work.worktree}, on the branch {work.workspace.branch}."]
    if others := list(work.workspace.repos.items())[1:]:
        parts.append("Also checked out:\n" + "\n".join(f"- {slot}: {path}" for slot, path in others))
    if work.reason and work.reason.startswith("memory limit"):
        parts.append(f"The last attempt was stopped: {work.reason.splitlines()[0]}")
    parts += [each for each in work.feedback if each not in work.notes]
    if work.notes:
        parts.append("The reviewer's notes so far:\n" + "\n".join(f"- {notes}" for notes in work.notes))
    return "\n\n".join(parts)


def _keep_summary(work: Work, pick: Finish) -> None:
    work.summary, work.reason, work.feedback = pick.summary, None, []


def _keep_fault(work: Work, fault: AgentFault) -> None:
    work.summary, work.reason = None, fault.reason
    work.left_behind, work.is_reminded = None, False
    if work.check == "passed":  # the files may have changed since
        work.check = None


def _remind(work: Work, left_behind: str) -> None:
    work.left_behind, work.is_reminded = left_behind, True
    work.feedback.append(
        f"Only the commits of {work.workspace.branch} are pushed, so this would be left behind: {left_behind}. "
        "Commit on that branch whatever belongs to the task. Then finish again, with your whole summary."
    )


def _keep_left_behind(work: Work, left_behind: str | None) -> None:
    work.left_behind, work.is_reminded = left_behind, False


def _keep_pass(work: Work, outcome: CommandOutcome) -> None:
    work.check, work.check_failures = "passed", 0


def keep_notes(work: Work, request: RequestChanges) -> None:
    work.notes.append(request.notes)
    work.feedback.append(request.notes)
    work.check_failures = 0
