import pytest

from jr2_trio import Agent, AgentFault, Event, Machine, effect
from jr2_trio.actors.parking import GateWait
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.parties import parties
from jr2_trio.statechart.signals import Moment
from jr2_trio.statechart.step import start
from jr2_trio.wire.runs import Usage


class Go(Event, audience="any"):
    pass


@effect
async def work() -> None: ...


def turn(state, name):
    state.turn(Agent(name, model="anthropic/claude-haiku-4-5", instructions="", workspace="none"), prompt="Go.")


def gate(state):
    state.gate()
    state.on(Go, do=lambda context, go: None)


def gate_and_effect(state):
    gate(state)
    state.invoke(work).on_outcome(do=lambda context, outcome: None)


def in_a_child(runs):
    child = Machine("child")
    runs(child.state("waiting"))
    return lambda state: state.invoke(child).on_ok(do=lambda context, output: None)


def under_a_turn(runs):
    return lambda state: (turn(state, "inner"), runs(state.state("below")))


@pytest.mark.parametrize(
    ("runs", "is_parked"),
    [
        (gate, True),
        (in_a_child(gate), True),
        (under_a_turn(gate), True),
        (lambda state: None, False),
        (gate_and_effect, False),
        (in_a_child(gate_and_effect), False),
        (under_a_turn(lambda state: None), False),
    ],
)
async def test_a_turn_is_parked_only_if_nothing_below_it_works(runs, is_parked):
    machine = Machine("m")
    working, done = machine.state("working"), machine.final("done")
    turn(working, "outer")
    working.on(Go, to=done)
    working.on(AgentFault, to=done)
    runs(working.state("below"))
    root = start(compiled(machine), {}, Moment("run", "instance", 0, Usage())).snapshot.root
    assert GateWait(lambda idle: True).is_long(next(parties(root, InvokeKind.TURN))) == is_parked
