"""Turns of an Agent whose picks run an Effect, with a Gate between them. The model gives each pick its label."""

from collections import Counter

from pydantic import Field

from jr2_trio import Agent, AgentFault, Event, Machine

from ._tally import Finish, Note, Order, Tally, call, keep_note


class Advice(Tally):
    asked: str = ""
    turns: Counter[str] = Field(default_factory=Counter)


class Check(Event):
    label: str


class Report(Event):
    pass


adviser = Agent("adviser", model="openai/gpt-5", instructions="Advise.", workspace="none")

machine = Machine("advice", context=Advice, input=Order)
advising = machine.state("advising")
thinking, checking = advising.state("thinking"), advising.state("checking")
waiting = machine.state("waiting")

advising.turn(adviser, prompt="Check, then report.")
thinking.on(Report, to=waiting, do=lambda advice, _: advice.turns.update(["picked"]))
advising.on(AgentFault, to=waiting, do=lambda advice, fault: advice.turns.update([fault.reason]))


@thinking.on(Check, to=checking)
def keep_label(advice, pick):
    advice.asked = pick.label


@checking.invoke(call, input=lambda advice: advice.asked).on_outcome(to=thinking)
def keep_outcome(advice, outcome):
    advice.outcomes[advice.asked] = "ok" if outcome.ok else outcome.outcome


waiting.gate()
waiting.on(Note, to=advising, do=keep_note)
waiting.on(Finish, to=machine.final("done", output=lambda advice: advice))
