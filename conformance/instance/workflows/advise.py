"""An Agent with no Workspace, which may ask a person before it concludes."""

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Event, Machine


class Question(BaseModel):
    text: str = "What now?"


class Ask(Event):
    """Ask a person."""


class Tell(Event):
    """Answer the Agent."""

    text: str


class Conclude(Event):
    """Give the advice."""

    advice: str


adviser = Agent("adviser", model="anthropic/claude-haiku-4-5", instructions="Advise.", workspace="none")

machine = Machine("advise", context=Question, input=Question)

advising = machine.state("advising")
thinking = advising.state("thinking")
asking = advising.state("asking")

advising.turn(adviser, prompt=lambda question: question.text, continues=True)
advising.on(Conclude, to=machine.final("done"))
advising.on(AgentFault, to=machine.failure("faulted", reason="the Agent faulted"))
thinking.on(Ask, to=asking)
asking.gate()
asking.on(Tell, to=thinking)
