"""A coder that is steered, with a pause after each of its Turns, all in one conversation."""

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Event, Machine, WorkspaceHandles, WorkspaceLost, workspace


class Job(BaseModel):
    repo: str


class Work(Job):
    workspace: WorkspaceHandles
    fault: str | None = None


class Finish(Event):
    pass


class Again(Event):
    pass


class Close(Event):
    pass


body = Machine("scribe", context=Work)
working, paused = body.state("working"), body.state("paused")
working.turn(Agent("coder", model="anthropic/claude-haiku-4-5", instructions="Code."), prompt="Work.", continues=True)
working.on(Finish, to=paused)


@working.on(AgentFault, to=paused)
def keep_fault(work: Work, fault: AgentFault) -> None:
    work.fault = fault.reason


paused.gate(meta=lambda work: {"fault": work.fault})
paused.on(Again, to=working)
paused.on(Close, to=body.final("closed"))
body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))

machine = workspace(body, input=Job, repos={"app": lambda job: job.repo})
