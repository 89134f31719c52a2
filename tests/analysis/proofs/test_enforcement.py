"""What the step does where no proof reaches: forged events, searches that gave up, and upgrades."""

import pytest

from jr2_trio import AgentFault, Machine, effect, pool, raise_event, send_parent
from jr2_trio.analysis.fingerprint import fingerprint
from jr2_trio.analysis.proofs import verdicts
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.outcomes import Exited
from jr2_trio.statechart import step
from jr2_trio.testing import simulate

from .machines import Approve, Finish, Release, Skip, coder, publish, working


@pytest.fixture
def _no_proofs(monkeypatch):
    monkeypatch.setattr(verdicts, "MACHINE_WORK", 0)


@pytest.mark.parametrize("after", [None, "1s"])
def test_an_action_cannot_raise_the_approval(after):
    release = Release()
    release.review.on_entry(lambda context: raise_event(Approve(), after=after))
    sim = simulate(release.ruled())
    sim.send(Finish())
    sim.advance("1s")
    assert sim.status == "error"
    assert "approve came from no Gate" in sim.fault
    assert not sim.running(publish)


def test_a_child_cannot_send_the_approval_and_no_route_catches_the_breach():
    child = Machine("helper")
    child.state("waiting").after("1s", do=lambda context: send_parent(Approve()))
    release = Release()
    release.review.invoke(child)
    parent = Machine("parent")
    parent.state("running").invoke(release.ruled()).on_error(to=parent.final("caught"))
    sim = simulate(parent)
    sim.send(Finish())
    sim.advance("1s")
    assert (sim.status, "approve came from no Gate" in sim.fault) == ("error", True)


def cooling_off(*, ruled=True, ask=True):
    machine = Machine("release")
    review, cooling, pushing = map(machine.state, ("review", "cooling", "pushing"))
    review.gate()
    review.on(Approve, to=cooling)
    if not ask:
        review.on(Skip, to=cooling)
    cooling.after("1h", to=pushing)
    pushing.invoke(publish).on_outcome(to=review)
    if ruled:
        machine.require(publish, after=Approve)
    return machine


def test_an_approval_survives_a_restart_and_an_upgrade():
    sim = simulate(cooling_off())
    sim.send(Approve())
    sim.restart()
    sim.restart(cooling_off())
    sim.advance("1h")
    assert sim.running(publish)


def test_a_run_that_skipped_the_gate_under_older_code_is_stopped():
    sim = simulate(cooling_off(ruled=False, ask=False))
    sim.send(Skip())
    sim.restart(cooling_off())
    sim.advance("1h")
    assert "publish was not started, since no approval stands" in sim.fault


def test_adding_a_rule_changes_the_machines_shape():
    assert fingerprint(compiled(cooling_off())) != fingerprint(compiled(cooling_off(ruled=False)))


@pytest.mark.usefixtures("_no_proofs")
def test_an_approval_is_used_up_by_one_start():
    sim = simulate(cooling_off(ask=False))
    sim.send(Approve())
    sim.advance("1h")
    sim.settle(publish, Exited(code=1, tail=""))
    sim.restart()
    sim.send(Skip())
    sim.advance("1h")
    assert "no approval stands" in sim.fault


@pytest.mark.usefixtures("_no_proofs")
def test_a_turn_in_a_child_ends_the_approval_of_its_parent():
    machine = Machine("release")
    review, tidying, pushing = map(machine.state, ("review", "tidying", "pushing"))
    review.gate()
    review.on(Approve, to=tidying)
    tidying.invoke(working()).on_ok(to=pushing)
    pushing.invoke(publish).on_outcome(to=review)
    machine.require(publish, after=Approve)
    sim = simulate(machine)
    sim.send(Approve())
    sim.send(Finish())
    assert "no approval stands" in sim.fault


@pytest.mark.usefixtures("_no_proofs")
def test_an_agent_that_has_the_slot_as_a_tool_gets_no_turn():
    @effect
    async def publish() -> None: ...

    sim = simulate(Release(agent=coder.bound({"tools": [publish]}), slot=publish).ruled())
    assert "coder was not given its Turn, since publish is its tool" in sim.fault


def test_each_worker_of_a_pool_has_its_own_approval():
    sim = simulate(pool(Release().ruled(), items=lambda input: ["a", "b"], item_input=lambda *given: {}, cap=2))
    sim.child("a").send(AgentFault(reason="it gave up"))
    sim.child("a").send(Approve())
    assert (sim.child("a").running(publish), sim.child("b").running(coder)) == (True, True)


def test_a_machine_with_no_rule_does_none_of_this_work(monkeypatch):
    monkeypatch.delattr(step, "enforce")
    sim = simulate(Release().machine)
    assert sim.send(Finish())
    assert sim.send(Approve())
