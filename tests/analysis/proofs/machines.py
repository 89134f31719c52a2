"""The parts that the tests of rules share."""

from jr2_trio import Agent, AgentFault, Command, Event, Machine
from jr2_trio.analysis.checks import check_chart
from jr2_trio.analysis.proofs.checks import assurances
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.charts.binding import attach

MODEL = "anthropic/claude-haiku-4-5"


class Finish(Event): ...


class Approve(Event): ...


class Reject(Event): ...


class Skip(Event): ...


coder = Agent("coder", model=MODEL, instructions="Work.", workspace="none")
publish = Command("publish", ["true"])


class Release:
    """Code, review, push; without the rule. Tests add to it."""

    def __init__(self, id="release", *, agent=coder, slot=publish, inside=lambda machine: machine):
        self.machine = Machine(id)
        parent = self.parent = inside(self.machine)
        self.coding, self.review, self.pushing = map(parent.state, ("coding", "review", "pushing"))
        self.done = parent.final("done")
        self.coding.turn(agent, prompt="Go.")
        self.coding.on(Finish, to=self.review)
        self.coding.on(AgentFault, to=self.review)
        self.review.gate()
        self.review.on(Approve, to=self.pushing)
        self.review.on(Reject, to=self.coding)
        self.push = self.pushing.invoke(slot)
        self.push.on_ok(to=self.done)
        self.push.on_outcome(to=self.review, when=lambda context, outcome: outcome.outcome == "exited")

    def ruled(self):
        self.machine.require("publish", after=Approve)
        return self.machine


def working(id="worker"):
    """A Machine that gives the coder one Turn."""
    machine = Machine(id)
    coding, done = machine.state("coding"), machine.final("done")
    coding.turn(coder, prompt="Go.")
    coding.on(Finish, to=done)
    coding.on(AgentFault, to=done)
    return machine


def findings(machine):
    attach(compiled(machine))
    return check_chart(compiled(machine))


def refusal(machine):
    [text] = findings(machine).refusals
    return text


def is_proved(machine):
    return not findings(machine).refusals and any(line.startswith("proved") for line in assurances(compiled(machine)))
