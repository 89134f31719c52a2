"""A coder with tools of every kind and a pick that waits for a person, and then a reviewer that only reads."""

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Attachment, Event, Machine, Mcp, WorkspaceLost, effect, workspace


class Job(BaseModel):
    repo: str
    shown: list[Attachment] = []


class Work(Job):
    fault: str = ""


class Question(Event):
    """Ask a person."""


class Tell(Event):
    text: str


class Finish(Event):
    """End the Turn."""


@effect(timeout="30s")
async def look_up(key: str) -> str:
    """Look a key up."""
    return f"The value of {key} is 42."


def tour(program, model):
    tickets = Mcp("tickets", command=["/opt/jr2/bin/python", "tickets.py"], tools=["add"])
    options = {"model": model, "program": program, "thinking_level": "low"}
    coder = Agent("coder", instructions="Write code.", tools=[look_up], mcp=[tickets], **options)
    reviewer = Agent("reviewer", instructions="Review code.", workspace="read", **options)

    body = Machine("tour", context=Work)
    coding, reviewing = body.state("coding"), body.state("reviewing")
    idle, asking = coding.state("idle"), coding.state("asking")
    failed = body.failure("failed", reason=lambda work: work.fault)
    body.on(WorkspaceLost, to=failed)
    body.on(AgentFault, to=failed, do=lambda work, fault: setattr(work, "fault", fault.reason))

    coding.turn(coder, prompt=lambda work: ["Code it.", *work.shown])
    idle.on(Question, to=asking)
    idle.on(Finish, to=reviewing)
    asking.gate(accepts=[Tell])
    asking.on(Tell, to=idle)
    reviewing.turn(reviewer, prompt="Review it.")
    reviewing.on(Finish, to=body.final("done"))
    return workspace(body, input=Job, repos={"app": lambda job: job.repo})
