"""An Open body's rules bind each Chart at its door."""

import pytest

from jr2_trio import Event, LoadError, Machine
from jr2_trio.charts.briefing import briefing
from jr2_trio.charts.door import ChartRefusal, admit
from jr2_trio.testing import simulate
from tests.charts.lending import ALARM, alarm, analyst, open_body, page

from .machines import findings, is_proved, refusal

PAUSE = {"states.ask.on.escalate": "pause", "states.pause.after.1000": "wake"}


class Escalate(Event): ...


class Diagnosed(Event):
    cause: str


def ruled_body(**changes):
    body = open_body(**changes)
    body.require(page, after=Escalate)
    return body


def wrapper(body, text):
    machine = Machine("wrapper")
    call = machine.state("running").invoke(body, input={"chart": text, "service": "db"})
    call.on_outcome(to=machine.final("done", output="ended"))
    call.on_error(to=machine.failure("broke", reason="it broke"))
    return machine


def report(text, body=None):
    with pytest.raises(ChartRefusal) as refused:
        admit(text, body or ruled_body())
    return "\n".join(refused.value.report)


def test_a_chart_that_asks_first_is_admitted_and_carries_the_rule():
    body = ruled_body()
    assert admit(ALARM, body).rules == body.rules
    assert "page starts only after a Gate delivers escalate" in briefing(body)


def test_a_chart_that_skips_the_gate_is_refused_with_the_path_in_its_own_terms():
    text = report(alarm({"states.ask.after": {"600000": "wake", "700000": "ignored"}}))
    assert '2. analyst picks diagnosed -> "ask" (states.look.on.diagnosed)' in text
    assert '3. the timer of "ask" fires after 10m -> "wake"' in text


def test_an_agent_cannot_write_itself_the_approving_pick():
    assert "analyst picks escalate" in report(
        alarm({"events.escalate.audience": "any", "states.look.on.escalate": "wake"})
    )


def test_a_chart_cannot_run_a_lent_agent_that_has_the_slot_as_a_tool():
    assert "analyst can call page as a tool" in report(ALARM, ruled_body(agents=[analyst.bound({"tools": [page]})]))


def test_a_chart_too_large_to_prove_is_refused():
    flip = {"initial": "a", "states": {"a": {"after": {"1000": "b"}}, "b": {"after": {"1000": "a"}}}}
    crowd = {"type": "parallel", "states": {f"r{n}": flip for n in range(20)}, "after": {"9000": "look"}}
    assert "too many paths to prove" in report(alarm({"initial": "crowd", "states.crowd": crowd, **PAUSE}))


def test_a_refused_chart_is_an_outcome_and_nothing_of_it_runs():
    sim = simulate(wrapper(ruled_body(), alarm({"states.ask.after": {"600000": "wake", "700000": "ignored"}})))
    assert (sim.status, sim.output) == ("done", "ended")


def test_a_machines_rule_is_proved_over_an_open_body_only_if_the_body_has_it_too():
    loose, bound = wrapper(open_body(), ALARM), wrapper(ruled_body(), ALARM)
    for machine in (loose, bound):
        machine.require(page, after=Escalate)
    assert "Call the same require() on that Open body" in refusal(loose)
    assert is_proved(bound)


def test_a_charts_gate_approves_for_the_machine_around_it_across_a_restart():
    machine = wrapper(ruled_body(), alarm(PAUSE))
    machine.require(page, after=Escalate)
    sim = simulate(machine)
    sim.send(Diagnosed(cause="a full disk"))
    sim.send(Escalate())
    sim.restart()
    sim.advance("1s")
    assert sim.running(page)


def test_a_bodys_rule_must_name_what_it_lends_and_come_before_it_is_used():
    body = ruled_body(effects=[])
    assert "require() names page" in findings(wrapper(body, ALARM)).refusals[0]
    with pytest.raises(LoadError, match="already in use"):
        body.require(analyst, after=Escalate)
