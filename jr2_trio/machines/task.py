"""`task`: an Agent does one piece of work in a Workspace, and a person approves it or sends it back."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, Field
from typing_extensions import TypeVar

from jr2_trio import OPEN, Acp, FindCommit, Machine, Open, Push, Setup, State, WorkspaceLost, workspace
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.wrappers.workspace_options import Bound

from .coding import (
    Approve,
    Check,
    CodingInput,
    Finish,
    RequestChanges,
    Text,
    Work,
    add_check,
    add_coder,
    add_reminder,
    add_review,
    check_command,
)

__all__ = ["Approve", "Finish", "RequestChanges", "TaskInput", "TaskOutput", "task", "task_body"]


class _Prompt(BaseModel):
    prompt: Text = Field(description="What to do.")


class TaskInput(CodingInput, _Prompt):  # in this order, so that forms ask for the prompt first
    """What a `task` is to do. `branch` is `jr2/task-<instance id>` unless given, and unique for each task of a run."""


class TaskOutput(BaseModel):
    """The `branch`, the coder's last `summary`, and the `commit` that was pushed, or else the branch's last."""

    branch: str
    summary: str | None = None
    """The coder's last summary, unless its last Turn faulted."""
    commit: str | None = None
    """The commit that was pushed, if any; with no `push`, the branch's last."""


InputT = TypeVar("InputT", bound=TaskInput, default=TaskInput)
Body = Machine[Work, Any, TaskOutput]


def task(
    *,
    repos: Mapping[str, Bound | Open | Callable[[InputT], Bound]] | Open = OPEN,
    model: str | Open = OPEN,
    program: Acp | None = None,
    setup: Setup | Callable[[InputT], Setup] = (),
    check: Check = None,
    check_retries: int = 3,
    push: bool | Push = False,
    input: type[InputT] = TaskInput,  # type: ignore[assignment]
) -> Machine[Any, InputT, TaskOutput]:
    """The Agent `coder` works in the first Repo Slot, and the Gate `review` opens when it stops.

    - `repos`: the Repo Slots, as for `workspace`. The coder works in the first, and is told of the others.
    - `model`: the coder's model. It and `repos` are Open if they are left out.
    - `program`: a coding agent, such as `ClaudeCode()`, to be the coder.
    - `setup`: commands that run once before the first Turn, as for `workspace`.
    - `check`: runs after each `finish`, for up to 30 minutes. It is a shell line, a list of them, or a `Command`.
    - `check_retries`: how many times in a row a failed check goes back to the coder, with the end of its output, before
      the Gate opens.
    - `push`: with `True`, approval pushes the first slot's branch. A `Push` can also sign, squash or force; a squash
      takes the coder's summary as its message.
    - `input`: a subclass of `TaskInput`, with more fields for `repos` to read.
    """
    if not (isinstance(input, type) and issubclass(input, TaskInput)):
        raise refusal(f"task(): input is a subclass of TaskInput; got {input!r}.")
    slot = next(iter(repos), None) if isinstance(repos, Mapping) else None
    if push is True:
        push = Push("publish", slot=slot)
    body = task_body(
        model=model, program=program, check=check_command(check, slot), check_retries=check_retries, push=push
    )
    return workspace(body, input=input, repos=repos, branch=_branch, setup=setup)


def task_body(
    *,
    model: str | Open = OPEN,
    program: Acp | None = None,
    check: Check = None,
    check_retries: int = 3,
    push: bool | Push = False,
) -> Body:
    """`task` without its Workspace, to wrap with other options or to run inside a larger body."""
    if not isinstance(push, bool | Push) or (isinstance(push, Push) and push.pin):
        raise refusal("task(): push is True, False, or a Push without pin.")
    body: Body = Machine("task", context=Work, output=TaskOutput, version=2)
    working = body.state("working")
    review = body.state("review")
    done = body.final("done", output=_output)
    body.on(WorkspaceLost, to=body.failure("lost", reason="the Workspace was lost. `jr2 fork` goes on with its work"))

    command = check_command(check)
    checking = add_check(body, command, retries=check_retries, passed=review, working=working, review=review)
    inspecting = add_reminder(body, finished=checking, working=working)
    add_coder(working, model=model, program=program, finished=inspecting, review=review)
    approved = _add_pushing(body, push, review, done) if push else _add_noting(body, done)
    add_review(review, approved=approved, working=working)
    return body


def _add_pushing(body: Body, push: bool | Push, review: State[Work], done: State[Work]) -> State[Work]:
    pushing = body.state("pushing")
    publish = push if isinstance(push, Push) else Push("publish")
    body.require(publish, after=Approve)
    call = pushing.invoke(publish, input=lambda work: {"message": work.summary or work.prompt})
    call.on_ok(to=done, when=lambda work, pushed: bool(pushed.unchanged) and pushed.previous is None)  # no commits
    call.on_ok(to=done).keep(lambda work: work.commit, lambda pushed: pushed.published)
    call.on_outcome(to=review).keep(lambda work: work.reason, lambda outcome: f"The push did not go through: {outcome}")
    return pushing


def _add_noting(body: Body, done: State[Work]) -> State[Work]:
    noting = body.state("noting", description="Reading the commit, for the output")
    noting.invoke(FindCommit("note")).on_ok(to=done).keep(lambda work: work.commit)
    return noting


def _branch(input: TaskInput) -> str | None:
    # A nested task gets the wrapper's default, which differs for each Workspace of a run.
    return input.branch or (input.instance_id and f"jr2/task-{input.instance_id}")


def _output(work: Work) -> TaskOutput:
    return TaskOutput(branch=work.workspace.branch, summary=work.summary, commit=work.commit)
