"""Who may send what."""

import pytest

from jr2_trio import Agent, AgentFault, Event, Machine, effect
from jr2_trio.testing import simulate

coder = Agent("coder", model="test/model", instructions="", workspace="none")


class Finish(Event): ...


class Approve(Event):
    score: int = 0


class Halt(Event, audience="external"): ...


class Note(Event, audience="any"): ...


def nothing(*_): ...


def test_an_agent_picks_from_its_state_its_modes_and_what_the_audience_allows_above():
    machine = Machine("m")
    coding, review = machine.state("coding"), machine.state("review")
    coding.turn(coder, prompt="go")
    coding.state("mode").on(Finish, to=review)
    review.gate()
    review.on(Approve, to=coding)
    for event in (Halt, Note, AgentFault):
        machine.on(event, do=nothing)
    sim = simulate(machine)
    assert sorted(sim.allowed(coder)) == ["finish", "note"]
    sim.send(Finish())
    assert sorted(sim.allowed("review")) == ["approve", "halt", "note"]


@pytest.mark.parametrize(
    ("route", "allowed"),
    [
        ({"when": lambda _, event: event.score > 5, "do": nothing}, ["approve"]),
        ({"when": lambda _, event: 1 / 0, "do": nothing}, ["approve"]),
        ({"when": lambda _, event: event.sender.party == "agent", "do": nothing}, []),
        ({}, []),
    ],
)
def test_an_event_is_listed_if_it_might_move_something_whatever_its_payload(route, allowed):
    machine = Machine("m")
    waiting = machine.state("waiting")
    waiting.gate()
    waiting.on(Approve, **route)
    assert simulate(machine).allowed() == allowed


def test_an_event_that_would_take_another_partys_route_is_not_delivered():
    machine = Machine("m")
    outer = machine.state("outer")
    inner = outer.state("inner")
    for state in (outer, inner):
        state.gate()
        state.on(Approve, to=machine.final(f"by-{state is outer}"))
    sim = simulate(machine)
    assert not sim.send(Approve(), by="outer")
    assert sim.send(Approve(), by="outer.inner")
    assert sim.value == "by-False"


def test_an_agent_cannot_pick_while_work_runs_below_its_state():
    @effect
    def check() -> None: ...

    machine = Machine("m")
    coding = machine.state("coding")
    idle, checking = coding.state("idle"), coding.state("checking")
    coding.turn(coder, prompt="go")
    coding.on(Finish, to=machine.final("done"))
    coding.on(AgentFault, do=nothing)
    idle.on(Note, to=checking)
    checking.invoke(check).on_outcome(to=idle)
    sim = simulate(machine)
    sim.send(Note())
    assert not sim.send(Finish())
    sim.settle(check)
    assert sim.send(Finish())


def test_gate_ids_join_the_actor_path_and_the_states_keys():
    child = Machine("child")
    review = child.state("review")
    review.gate(meta={"n": 0})
    review.gate()
    review.on(Approve, do=nothing)
    machine = Machine("m")
    machine.invoke(child, id="T-1")
    assert simulate(machine).gates == {"T-1.review.0": {"n": 0}, "T-1.review.1": {}}


def test_a_second_open_gate_with_one_id_is_a_defect():
    machine = Machine("m", parallel=True)
    for key, event in (("a", Approve), ("b", Finish)):
        region = machine.state(key)
        region.gate(id="same")
        region.on(event, do=nothing)
    assert 'a Gate with the id "same" is open already' in simulate(machine).fault


def test_a_fault_that_takes_no_transition_ends_the_run_and_names_the_reason():
    machine = Machine("m")
    coding = machine.state("coding")
    coding.turn(coder, prompt="go")
    coding.on(AgentFault, when=lambda *_: False)
    sim = simulate(machine)
    sim.send(AgentFault(reason="out of tokens"))
    assert 'in state "coding": agent.fault (out of tokens) takes no transition' in sim.fault
