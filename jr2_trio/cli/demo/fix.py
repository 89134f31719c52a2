"""An Agent fixes a repository until its tests pass; a person approves; the branch is pushed."""

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Command, Event, Machine, Push, WorkspaceHandles, WorkspaceLost, workspace
from jr2_trio.outcomes import CommandOutcome, PushOutcome


class Task(BaseModel):
    repo: str
    prompt: str
    model: str


class Work(Task):
    workspace: WorkspaceHandles
    summary: str = ""
    problem: str = ""
    attempts: int = 0


class Finish(Event):
    """The fix is committed."""

    summary: str


class Approve(Event):
    """Push the branch."""


coder = Agent(
    "coder",
    model="anthropic/claude-sonnet-5-5",
    instructions="Make the smallest change that does the task, and commit it.",
    max_steps=40,
)

body = Machine("fix", context=Work)

coding = body.state("coding")
testing = body.state("testing")
review = body.state("review")
pushing = body.state("pushing")
done = body.final("done", output=lambda work: {"branch": work.workspace.branch})
gave_up = body.failure("gave_up", reason=lambda work: work.problem)

body.on(WorkspaceLost, to=body.failure("lost", reason="the Workspace was lost"))

coding.turn(coder, prompt=lambda work: work.problem or work.prompt, model=lambda work: work.model, continues=True)


@coding.on(Finish, to=testing)
def count_attempt(work: Work, pick: Finish) -> None:
    work.summary = pick.summary
    work.attempts += 1


@coding.on(AgentFault, to=gave_up)
def note_fault(work: Work, fault: AgentFault) -> None:
    work.problem = fault.reason


def note_failed_tests(work: Work, outcome: CommandOutcome) -> None:
    work.problem = f"The tests did not pass: {outcome}"


test_run = testing.invoke(Command("tests", ["python3", "-m", "unittest"], timeout="5m"))
test_run.on_ok(to=review)
test_run.on_outcome(to=coding, when=lambda work, outcome: work.attempts < 3, do=note_failed_tests)
test_run.on_outcome(to=gave_up, do=note_failed_tests)

review.gate(meta=lambda work: {"summary": work.summary})
review.on(Approve, to=pushing)

push = pushing.invoke(Push("publish"))
push.on_ok(to=done)


@push.on_outcome(to=gave_up)
def note_failed_push(work: Work, outcome: PushOutcome) -> None:
    work.problem = f"The push did not go through: {outcome}"


machine = workspace(body, input=Task, repos={"app": lambda task: task.repo}, branch="fix-the-split")
