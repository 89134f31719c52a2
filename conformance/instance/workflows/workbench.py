"""A Workspace that runs whatever scripts it is sent."""

from pydantic import BaseModel

from jr2_trio import Command, Event, Machine, WorkspaceHandles, WorkspaceLost, arg, from_event, workspace
from jr2_trio.outcomes import CommandOutcome


class Job(BaseModel):
    repo: str
    branch: str | None = None


class Bench(Job):
    workspace: WorkspaceHandles
    printed: list[str] = []
    why: str = ""


class Run(Event):
    script: str


class Close(Event):
    pass


class GiveUp(Event):
    pass


body = Machine("workbench", context=Bench)
waiting = body.state("waiting")
running = body.state("running")
closed = body.final("closed", output=lambda bench: bench.workspace)
lost = body.failure("lost", reason=lambda bench: bench.why)

waiting.gate(meta=lambda bench: {"printed": bench.printed})
waiting.on(Run, to=running)
waiting.on(Close, to=closed)
waiting.on(GiveUp, to=body.failure("gave_up", reason="gave up", detail={"tries": 3}))
script = running.invoke(Command("script", ["sh", "-c", arg("script")]), input=from_event(Run, lambda bench, run: run))


@script.on_outcome(to=waiting)
def keep_output(bench: Bench, outcome: CommandOutcome) -> None:
    bench.printed.append(getattr(outcome, "tail", str(outcome)))


@body.on(WorkspaceLost, to=lost)
def keep_reason(bench: Bench, loss: WorkspaceLost) -> None:
    bench.why = f"lost: {loss.reason}"


machine = workspace(body, input=Job, repos={"app": lambda job: job.repo}, branch=lambda job: job.branch)
