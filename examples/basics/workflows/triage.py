"""An Agent with no Workspace. All that it can do is pick from its Menu, which here has one entry: `classify`."""

from typing import Literal

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Event, Machine

Label = Literal["bug", "feature", "question"]
MODEL = "anthropic/claude-haiku-4-5"


class Message(BaseModel):
    text: str
    model: str = MODEL


class Filing(Message):
    label: Label | None = None
    reason: str = ""


class Classify(Event):
    """Say what kind of message this is."""

    label: Label


sorter = Agent("sorter", model=MODEL, instructions="Read a customer's message, and label it.", workspace="none")

machine = Machine("triage", context=Filing, input=Message)
reading = machine.state("reading")
filed = machine.final("filed", output=lambda filing: {"label": filing.label})
faulted = machine.failure("faulted", reason=lambda filing: filing.reason)

reading.turn(sorter, prompt=lambda filing: filing.text, model=lambda filing: filing.model)
reading.on(Classify, to=filed).keep(lambda filing: filing.label)
reading.on(AgentFault, to=faulted).keep(lambda filing: filing.reason)
