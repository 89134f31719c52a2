"""A coding Machine from its parts: a Turn, a Command, a Gate and a Push, in one Workspace.

The shipped `task` does this job and more. Start from this file when you need other states.
"""

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Command, Event, Machine, Push, WorkspaceHandles, WorkspaceLost, workspace

MODEL = "anthropic/claude-sonnet-5-5"
MOST_ROUNDS = 3


class Job(BaseModel):
    repo: str
    prompt: str
    model: str = MODEL


class Progress(Job):
    workspace: WorkspaceHandles
    summary: str = ""
    problem: str = ""
    rounds: int = 0


class Finish(Event):
    """Hand in what you have committed."""

    summary: str


class RequestChanges(Event):
    """Tell the Agent what to do differently."""

    notes: str


class Approve(Event):
    """Publish the commits that are shown."""


def count_round(job: Progress, _: Finish) -> None:
    job.rounds += 1


coder = Agent("coder", model=MODEL, instructions="You mend Python code. Commit before you finish.")
tests, publish = Command("tests", ["python3", "-m", "unittest"], timeout="5m"), Push("publish")

body = Machine("fix", context=Progress)
coding, testing, review, pushing = (body.state(name) for name in ("coding", "testing", "review", "pushing"))
stopped = body.failure("stopped", reason=lambda job: job.problem)
body.on(WorkspaceLost, to=stopped).keep(lambda job: job.problem, lambda lost: lost.reason)

coding.turn(coder, prompt=lambda job: job.problem or job.prompt, model=lambda job: job.model, continues=True)
coding.on(Finish, to=testing, do=count_round).keep(lambda job: job.summary)
coding.on(AgentFault, to=stopped).keep(lambda job: job.problem, lambda fault: fault.reason)

tested = testing.invoke(tests)
tested.on_ok(to=review)
tested.on_outcome(to=coding, when=lambda job, _: job.rounds < MOST_ROUNDS).keep(lambda job: job.problem, str)
tested.on_outcome(to=stopped).keep(lambda job: job.problem, str)

review.gate(meta=lambda job: {"summary": job.summary, "branch": job.workspace.branch})
review.on(RequestChanges, to=coding).keep(lambda job: job.problem, lambda request: request.notes)
review.on(Approve, to=pushing)

pushed = pushing.invoke(publish)
pushed.on_ok(to=body.final("done", output=lambda job: {"branch": job.workspace.branch}))
pushed.on_outcome(to=review).keep(lambda job: job.summary, lambda outcome: f"Not pushed: {outcome}")

body.require(publish, after=Approve)
machine = workspace(body, input=Job, repos={"app": lambda job: job.repo})
