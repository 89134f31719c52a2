"""`simulate`, on the example Workflows."""

import runpy
from types import SimpleNamespace

import pytest

from jr2_trio import AgentFault, Failure, WorkspaceLost
from jr2_trio.outcomes import Exited, Raised, Started
from jr2_trio.testing import simulate
from tests.needs import EXAMPLES

TASK = {"repo": "https://example.com/app.git", "prompt": "Fix it."}


def example(name):
    return SimpleNamespace(**runpy.run_path(EXAMPLES[name]))


def test_a_gate_takes_events_and_timers_fire_in_order():
    approval = example("approval")
    sim = simulate(approval.machine, approval.Proposal(title="Ship it?"))
    assert sim.gates == {"waiting": {"title": "Ship it?"}}
    assert [sim.send(approval.Comment(text=text)) for text in ("hm", " ")] == [True, False]
    sim.advance("31m")
    assert (sim.value, sim.context.notes, sim.emitted) == ("waiting", ["hm"], [approval.Reminder(title="Ship it?")])
    sim.advance("29m")
    assert (sim.status, sim.output) == ("failed", {"reason": "Ship it?: no answer"})
    assert not sim.send(approval.Approve())


def test_a_restart_leaves_a_running_function_unknown():
    charge = example("charge")
    sim = simulate(charge.machine, {"url": "https://example.com", "cents": 5})
    sim.restart()
    assert (sim.value, sim.running(charge.charge)) == ("unsure", False)
    sim.send(charge.TryAgain())
    sim.settle(charge.charge, Raised(error="OSError"))
    sim.send(charge.TryAgain())
    sim.settle(charge.charge, "r-17")
    assert sim.output == {"receipt": "r-17"}


@pytest.mark.parametrize("which", ["machine", "body"])
def test_a_workspace_or_its_body_alone_is_driven_by_picks_and_outcomes(which):
    fix = example("fix")
    sim = simulate(getattr(fix, which), TASK)
    assert (sim.allowed(fix.coder), sim.input_of(fix.coder)["prompt"]) == (["finish"], "Fix it.")
    sim.send(fix.Finish(summary="tried"))
    sim.restart()
    sim.settle(fix.tests, Exited(code=1, tail="1 failed"))
    assert "1 failed" in sim.input_of(fix.coder)["prompt"]
    sim.send(fix.Finish(summary="fixed"))
    sim.settle(fix.tests, Exited(code=0))
    assert list(sim.gates.values()) == [{"summary": "fixed", "branch": "jr2/simulated"}]
    sim.send(fix.Approve())
    assert sim.running(fix.publish)


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda sim, fix: sim.send(AgentFault(reason="gave up")), "gave up"),
        (lambda sim, fix: sim.send(WorkspaceLost(reason="evicted")), "evicted"),
        (lambda sim, fix: sim.settle(fix.body, Failure("skipped")), "skipped"),
    ],
)
def test_a_bodys_failure_passes_through_its_workspace(end, reason):
    fix = example("fix")
    sim = simulate(fix.machine, TASK)
    body = sim.child("body")
    end(sim, fix)
    assert (sim.status, sim.output) == ("failed", {"reason": reason})
    assert body.status != "active"


def test_a_wrong_call_says_what_is_there():
    fix = example("fix")
    sim = simulate(fix.body, TASK)
    with pytest.raises(LookupError, match="tests is not running in <Simulation active in 'coding'>"):
        sim.settle(fix.tests, Exited(code=0))
    with pytest.raises(LookupError, match="It has: coder"):
        sim.send(fix.Approve(), by="review")
    sim.send(fix.Finish(summary=""))
    with pytest.raises(ValueError, match="tests has no outcome 'started'"):
        sim.settle(fix.tests, Started(run="r"))
