"""A Machine that waits to be told which of its Effects to run, and keeps the outcome."""

import os

from pydantic import BaseModel, Field

from jr2_trio import Event, Machine

SERVER = os.environ["SERVER"]


class Last(BaseModel):
    input: dict = Field(default_factory=dict)
    outcome: dict | None = None
    parsed: str = ""


class Invoke(Event):
    slot: str
    input: dict = Field(default_factory=dict)


class Leave(Event):
    pass


class Finish(Event):
    pass


def begin(last, event):
    last.input, last.outcome = event.input, None


def keep(last, outcome):
    last.outcome, last.parsed = outcome.wire(), repr(getattr(outcome, "parsed", None))


def choice_of(name, *slots):
    machine = Machine(name, context=Last)
    idle = machine.state("idle")
    machine.gate(id="control")
    machine.on(Leave, to=idle)
    machine.on(Finish, to=machine.final("done"))
    for slot in slots:
        state = machine.state(slot.name)
        idle.on(Invoke, to=state, when=lambda last, event, slot=slot: event.slot == slot.name, do=begin)
        state.invoke(slot, input=lambda last: last.input).on_outcome(to=idle, do=keep)
    return machine
