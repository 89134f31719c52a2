"""`task`: an Agent does one piece of work in a Workspace, and a person approves it or sends it back."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeVar

from jr2_harness.protocol.turns import ThinkingLevel
from jr2_trio.authoring.agents import Agent
from jr2_trio.authoring.effects.push import Push
from jr2_trio.authoring.machines.events import AgentFault, Event, WorkspaceLost
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.machines.states import State
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import OPEN, Open
from jr2_trio.authoring.wrappers.workspace import WorkspaceHandles, workspace
from jr2_trio.authoring.wrappers.workspace_options import Bound
from jr2_trio.outcomes import Pushed, PushOutcome

__all__ = ["Approve", "Finish", "RequestChanges", "TaskInput", "TaskOutput", "task", "task_body"]

_INSTRUCTIONS = """\
You are a software engineer, working alone in a git worktree. Read the code before you change it, follow its
conventions, and keep the change to what the task needs. Run the project's tests if it has any. Commit your work
on the current branch, since only commits are kept, and do not push. Then finish, with a summary for the person
who will review it: what changed, how you checked it, and what you left undone."""

_Text = Annotated[str, Field(pattern=r"\S")]


class TaskInput(BaseModel):
    prompt: _Text = Field(description="What to do.")
    branch: str | None = None
    model: str | None = Field(default=None, pattern=r"^[^/\s]+/\S+$", description="<provider>/<id>")
    thinking_level: ThinkingLevel | None = Field(
        default=None, validation_alias=AliasChoices("thinkingLevel", "thinking_level")
    )
    instance_id: SkipJsonSchema[str | None] = None
    """jr2 fills this in for a run's root."""


class TaskOutput(BaseModel):
    branch: str


class Work(BaseModel):
    prompt: str
    workspace: WorkspaceHandles
    model: str | None = None
    thinking_level: ThinkingLevel | None = None
    notes: list[str] = []
    summary: str | None = None
    """None until the coder finishes, and after a fault."""
    reason: str | None = None
    """Why the last Turn faulted, or the last push did not end the task."""


class Finish(Event):
    """The work is committed, and ready for review."""

    summary: _Text


class Approve(Event):
    """Accept the work."""


class RequestChanges(Event):
    """Send the work back with notes."""

    notes: _Text


InputT = TypeVar("InputT", bound=TaskInput, default=TaskInput)
Body = Machine[Work, Any, TaskOutput]


def task(
    *,
    repos: Mapping[str, Bound | Open | Callable[[InputT], Bound]] | Open = OPEN,
    model: str | Open = OPEN,
    push: bool | Push = False,
    input: type[InputT] = TaskInput,  # type: ignore[assignment]
) -> Machine[Any, InputT, TaskOutput]:
    """The Agent `coder` works in the first Repo Slot, and the Gate `review` opens when it stops.

    With `push`, approval pushes the branch; give a `Push` to sign or squash. Without it the commits go with the
    Workspace. `input` is a subclass of `TaskInput`, for a Repo that each run names.
    """
    if not (isinstance(input, type) and issubclass(input, TaskInput)):
        raise refusal(f"task(): input is a subclass of TaskInput; got {input!r}.")
    if push is True and isinstance(repos, Mapping):
        push = Push("publish", slot=next(iter(repos), None))
    return workspace(task_body(model=model, push=push), input=input, repos=repos, branch=_branch)


def task_body(*, model: str | Open = OPEN, push: bool | Push = False) -> Body:
    """`task` without its Workspace, to wrap with other options or to run inside a larger body."""
    if not isinstance(push, bool | Push) or (isinstance(push, Push) and push.pin):
        raise refusal("task(): push is True, False, or a Push without pin.")
    body: Body = Machine("task", context=Work, output=TaskOutput)
    working = body.state("working")
    review = body.state("review")
    done = body.final("done", output=lambda work: TaskOutput(branch=work.workspace.branch))
    body.on(WorkspaceLost, to=body.failure("lost", reason="the Workspace was lost"))

    working.turn(
        Agent("coder", model=model, instructions=_INSTRUCTIONS),
        prompt=_prompt,
        cwd=_worktree,
        continues=True,
        model=lambda work: work.model,
        thinking_level=lambda work: work.thinking_level,
    )
    working.on(Finish, to=review, do=_keep_summary)
    working.on(AgentFault, to=review, do=_keep_fault)

    review.gate(meta=_meta)
    review.on(Approve, to=_add_pushing(body, push, review, done) if push else done)
    review.on(RequestChanges, to=working, do=_keep_notes)
    return body


def _add_pushing(body: Body, push: bool | Push, review: State[Work], done: State[Work]) -> State[Work]:
    pushing = body.state("pushing")
    publish = push if isinstance(push, Push) else Push("publish")
    body.require(publish, after=Approve)
    call = pushing.invoke(publish, input=lambda work: {"message": work.summary or work.prompt})
    # Ending now would delete whatever the coder forgot to commit. A second approval finds the branch unchanged.
    call.on_ok(
        to=review, when=lambda work, pushed: pushed.new_commits == 0 and not pushed.unchanged, do=_keep_emptiness
    )
    call.on_ok(to=done)
    call.on_outcome(to=review, do=_keep_refusal)
    return pushing


def _branch(input: TaskInput) -> str | None:
    # A nested task gets the wrapper's default, which differs for each Workspace of a run.
    return input.branch or (input.instance_id and f"jr2/task-{input.instance_id}")


def _worktree(work: Work) -> str:
    return next(iter(work.workspace.repos.values()))


def _prompt(work: Work) -> str:
    if work.summary is not None:
        return work.notes[-1]
    # This is the first Turn, or it follows a fault, which may have taken the conversation with it.
    parts = [work.prompt, f"Work in {_worktree(work)}, on the branch {work.workspace.branch}."]
    if others := list(work.workspace.repos.items())[1:]:
        parts.append("Also checked out:\n" + "\n".join(f"- {slot}: {path}" for slot, path in others))
    if work.reason and work.reason.startswith("memory limit"):
        parts.append(f"The last attempt was stopped: {work.reason.splitlines()[0]}")
    if work.notes:
        parts.append("The reviewer's notes so far:\n" + "\n".join(f"- {notes}" for notes in work.notes))
    return "\n\n".join(parts)


def _meta(work: Work) -> dict[str, str]:
    told = {"summary": work.summary, "reason": work.reason}
    place = {"branch": work.workspace.branch, "worktree": _worktree(work)}
    return {name: text for name, text in told.items() if text is not None} | place


def _keep_summary(work: Work, pick: Finish) -> None:
    work.summary, work.reason = pick.summary, None


def _keep_fault(work: Work, fault: AgentFault) -> None:
    work.summary, work.reason = None, fault.reason


def _keep_notes(work: Work, request: RequestChanges) -> None:
    work.notes.append(request.notes)


def _keep_emptiness(work: Work, pushed: Pushed) -> None:
    work.reason = "The branch has no new commits. Request changes to have the work committed, or approve to end."


def _keep_refusal(work: Work, outcome: PushOutcome) -> None:
    work.reason = f"The push did not go through: {outcome}"
