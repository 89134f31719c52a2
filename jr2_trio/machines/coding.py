"""The loop that `task` and `pull_request` share: a coder works, a check runs, and a person reviews."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from pydantic import AliasChoices, BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeVar

from jr2_trio import (
    Acp,
    Agent,
    AgentFault,
    Command,
    Event,
    FindLooseEnds,
    LoadError,
    ModelOf,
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

_REMINDERS = {
    "leftBehind": "Only the commits of {branch} are pushed, so this would be left behind: {}. "
    "Commit on that branch whatever belongs to the task.",
    "conflictMarkers": "You committed conflict markers in {}. Unless they belong there, resolve them and commit.",
    "closesOtherIssues": "At the merge, the forge would take these words of your commit messages as orders to close or "
    "reopen an issue: {}. Unless the task asks for that, reword those commits, which are not pushed yet, and no "
    'earlier ones. "See #3" closes nothing.',
}
_NAMED = 10

Text = Annotated[str, Field(pattern=r"\S")]
Check: TypeAlias = str | Sequence[str | Sequence[str]] | Command | None
"""A shell line; a list of commands, as for `setup`; or a Command."""


class CodingInput(BaseModel):
    branch: str | None = None
    model: Annotated[str | None, ModelOf("coder", "planner")] = Field(
        default=None, pattern=r"^[^/\s]+/\S+$", description="<provider>/<id>"
    )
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
    loose_ends: dict[str, str] = {}
    """What is amiss for a push, as of the coder's last finish, under the names that the Gate shows."""
    is_reminded: bool = False
    """The coder has just been sent back for those."""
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


def add_reminder(
    body: State[W],
    *,
    finished: State[W],
    working: State[W],
    may_close: Callable[[W, str], bool] = lambda work, words: True,
) -> State[W]:
    """The state that sends the coder back, once, for loose ends. Then the reviewer is told of those that remain.

    `may_close` says whether a commit message may have these closing words.
    """

    def in_words(work: W, found: Mapping[str, Any]) -> dict[str, str]:
        closing = [
            f'"{words}" in {commit[:12]}'
            for commit, each in found.get("closing_words", {}).items()
            for words in each
            if not may_close(work, words)
        ]
        ends = {
            "leftBehind": found.get("left_behind"),
            "conflictMarkers": _listed(found.get("conflict_markers", [])),
            "closesOtherIssues": _listed(closing),
        }
        return {name: words for name, words in ends.items() if words}

    def is_news(work: W, found: Mapping[str, Any]) -> bool:
        return not work.is_reminded and not in_words(work, found).items() <= work.loose_ends.items()

    inspecting = body.state("inspecting")
    look = inspecting.invoke(FindLooseEnds("inspect"))
    look.on_ok(to=working, when=is_news, do=lambda work, found: _remind(work, in_words(work, found)))
    look.on_ok(to=finished, do=lambda work, found: _keep_loose_ends(work, in_words(work, found)))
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
        told = {"summary": work.summary, "reason": work.reason, "check": work.check, **work.loose_ends}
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
    work.loose_ends, work.is_reminded = {}, False
    if work.check == "passed":  # the files may have changed since
        work.check = None


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_NAMED]) + (f" and {len(items) - _NAMED} more" if len(items) > _NAMED else "")


def _remind(work: Work, ends: dict[str, str]) -> None:
    work.loose_ends, work.is_reminded = ends, True
    work.feedback += [_REMINDERS[name].format(words, branch=work.workspace.branch) for name, words in ends.items()]
    work.feedback.append("Then finish again, with your whole summary.")


def _keep_loose_ends(work: Work, ends: dict[str, str]) -> None:
    work.loose_ends, work.is_reminded = ends, False


def _keep_pass(work: Work, outcome: CommandOutcome) -> None:
    work.check, work.check_failures = "passed", 0


def keep_notes(work: Work, request: RequestChanges) -> None:
    work.notes.append(request.notes)
    work.feedback.append(request.notes)
    work.check_failures = 0
