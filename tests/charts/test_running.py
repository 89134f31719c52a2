from typing import Any

import pytest
from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, ChartText, Event, Machine
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.charts.wrapper import Wrapper
from jr2_trio.testing import simulate
from jr2_trio.wire.errors import DriftError

from .lending import ALARM, MODEL, Noted, alarm, analyst, open_body, page, search


class Job(BaseModel):
    chart: ChartText
    service: Any = "billing"
    result: Any = None


class Diagnosed(Event):
    cause: Any


class Escalate(Event): ...


def wrapper(**changes):
    machine = Machine("on-call", context=Job, input=Job)
    running = machine.state("running")
    ended = machine.final("ended", output=lambda job: job.result)
    call = running.invoke(open_body(**changes), input=lambda job: {"chart": job.chart, "service": job.service})
    call.on_outcome(to=ended, do=lambda job, outcome: setattr(job, "result", outcome.model_dump()))
    call.on_error(to=ended, do=lambda job, error: setattr(job, "result", f"{type(error).__name__}: {error}"))
    return machine


def run(chart, service="billing", **changes):
    return simulate(wrapper(**changes), {"chart": chart, "service": service})


def chart(states, **more):
    return {"initial": next(iter(states)), "states": states | {"end": {"type": "final"}}, **more}


def acting(*actions, context=None, output="{{context.a}}"):
    return chart({"s": {"entry": list(actions), "always": "end"}}, context=context or {}, output=output)


def action(type, path, *source, **more):
    return {"type": type, "path": path, **({"from": source[0]} if source else {}), **more}


@pytest.mark.parametrize("restarts", [False, True])
def test_the_alarm_chart_asks_an_agent_then_a_person_then_pages(restarts):
    sim = run(ALARM)
    restart = sim.restart if restarts else lambda: None
    restart()
    assert sim.input_of(analyst) == {"prompt": "Why is billing alarming?"}
    sim.send(Diagnosed(cause="disk {{input.service}}"))
    restart()
    assert sim.gates == {"plan.ask": {"cause": "disk {{input.service}}"}}
    sim.send(Escalate())
    assert sim.input_of(page) == "Alarm: disk {{input.service}}"
    sim.settle(page, "paged")
    assert sim.output == {"outcome": "done", "output": {"cause": "disk {{input.service}}"}}


def test_a_charts_failure_climbs_to_its_wrapper():
    sim = run(ALARM)
    sim.send(Diagnosed(cause="disk"))
    sim.advance("10m")
    assert sim.output == "Failure: nobody answered"


def test_an_unhandled_agent_fault_is_an_error_of_the_body():
    sim = run(ALARM)
    sim.send(AgentFault(reason="no credit"))
    assert sim.output.startswith("Fault: ")
    assert "agent.fault (no credit)" in sim.output


def test_a_payload_is_checked_against_the_charts_own_schema():
    with pytest.raises(ValueError, match="cause must be a string; got 7"):
        run(ALARM).send(Diagnosed(cause=7))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (alarm({"output": "{{input.team}}"}), 'output: "input.team" is not in the input. Its keys are: service'),
        ({"name": "alarm"}, '(chart): no Chart that can run is named "alarm"'),
        (
            acting(action("set", "b", "a {{context.a}}"), action("set", "a", 1)),
            "(run time): states.s.entry.0: context.a is absent",
        ),
        (
            acting(action("set", "a.5", 1), context={"a": []}),
            "(run time): states.s.entry.0: a list of 0 items has no place 5",
        ),
        (
            acting({"type": "note", "params": {"text": 1}}, output=None),
            "(run time): states.s.entry.0: the params do not fit note: text: Input should be a valid string",
        ),
    ],
)
def test_a_refusal_is_the_bodys_output(text, line):
    assert run(text).output == {"outcome": "refused", "report": [line]}


@pytest.mark.parametrize(
    ("actions", "before", "after"),
    [
        ([action("set", "a.b.c", 1)], {}, {"b": {"c": 1}}),
        ([action("set", "a", "{{ input.service }}")], {}, [1, "é"]),
        ([action("set", "a", "is {{input.service}}")], {}, 'is [1,"é"]'),
        ([action("set", "a", {"k": [{"$ref": "context.b"}]})], {"b": None}, {"k": [None]}),
        ([action("set", "a", "{{context.b}}"), action("append", "b", 2)], {"b": [1]}, [1]),
        ([action("clear", "b"), action("set", "a", "{{context.b}}")], {"a": 1, "b": 2}, 1),
        ([action("clear", "b"), action("append", "a", "{{context.b}}")], {"a": 1, "b": 2}, 1),
        ([action("append", "a", 1)], {}, [1]),
        ([action("append", "a", [2])], {"a": 1}, [1, [2]]),
        ([action("increment", "a")], {"a": True}, 1),
        ([action("increment", "a", by=-2)], {"a": 0.5}, -1.5),
        ([action("clear", "a.0"), action("clear", "x.y")], {"a": [1, 2]}, [2]),
        ([action("set", "a", "{{context.b}}")], {"b": {"$ref": "input.service"}}, {"$ref": "input.service"}),
    ],
)
def test_built_in_actions_change_the_context(actions, before, after):
    assert run(acting(*actions, context=before), [1, "é"]).output == {"outcome": "done", "output": after}


def test_lent_guards_actions_delays_and_machines_get_their_params():
    enough = {"type": "at_least", "params": {"value": "{{context.n}}", "limit": 8}}
    doubling = {
        "src": "double",
        "input": {"n": "{{context.n}}"},
        "onDone": {"target": "wait", "actions": [action("set", "n", "{{event.output}}")]},
    }
    states = {
        "wait": {"always": {"target": "end", "guard": enough}, "after": {"soon": "double"}},
        "double": {"invoke": doubling, "exit": [{"type": "note", "params": {"text": "was {{context.n}}"}}]},
    }
    sim = run(chart(states, context={"n": 2, "noted": False}, output=["{{context.n}}", "{{context.noted}}"]))
    sim.advance(10)
    assert sim.output["output"] == [8, True]
    assert sim.emitted == [Noted(text="was 2"), Noted(text="was 4")]


def test_an_input_that_is_not_text_goes_to_on_error_with_a_generic_line():
    on_error = {"target": "end", "actions": [action("set", "a", "{{event.error}}")]}
    invoke = {"src": "search", "input": {"word": "{{input.service}}"}, "onDone": "end", "onError": on_error}
    text = chart({"s": {"invoke": invoke}}, output="{{context.a}}")
    assert run(text, service=7).output["output"] == "the invoke hit an error"
    assert run(text, service="; rm").input_of(search) == {"argv": ["grep", "-r", "; rm"]}


def test_a_named_gate_is_prefixed_and_sent_by_tells_parties_apart():
    routes = [{"target": "end", "guard": {"type": "jr2.sentBy", "params": {"id": "boss"}}}]
    gates = [{"src": "gate", "id": "boss", "input": {"gate": "sign"}}, {"src": "gate"}]
    events = {"escalate": {"input": {"type": "object"}}}
    sim = run(chart({"s": {"invoke": gates, "on": {"escalate": routes}}}, events=events))
    assert [(gate, sim.allowed(gate)) for gate in sim.gates] == [("plan.sign", ["escalate"]), ("plan.s", [])]


def test_the_turns_ceiling_counts_across_restarts():
    sim = run(alarm({"states.look.on.diagnosed": [{"target": "look", "reenter": True}], "context.cause": ""}), turns=2)
    sim.send(Diagnosed(cause=""))
    sim.restart()
    assert sim.running(analyst)
    sim.send(Diagnosed(cause=""))
    assert (sim.output["outcome"], sim.output["ceiling"]) == ("ceiling", "turns")


def test_the_turns_of_a_lent_machine_count_too():
    chatty = Machine("chatty")
    talking = chatty.state("talking")
    talking.turn(Agent("talker", model=MODEL, instructions="", workspace="none"), prompt="go")
    talking.on(Escalate, to=talking, reenter=True)
    talking.on(AgentFault, to=chatty.final("over"))
    sim = run(chart({"s": {"invoke": {"src": "chatty", "onDone": "end"}}}), machines=[chatty], turns=1)
    assert sim.status == "active"
    sim.send(Escalate())
    assert sim.output["ceiling"] == "turns"


def test_the_wall_clock_fires_while_parked_and_survives_a_restart():
    sim = run(ALARM)
    sim.advance("59m")
    sim.restart()
    assert sim.status == "active"
    sim.advance("1m")
    assert sim.output["ceiling"] == "wallClock"


@pytest.mark.parametrize(("most", "outcome"), [(2, "done"), (1, "ceiling")])
def test_the_transitions_ceiling_allows_exactly_that_many(most, outcome):
    assert run(chart({"a": {"always": "b"}, "b": {"always": "end"}}), transitions=most).output["outcome"] == outcome


def test_past_the_fan_out_ceiling_nothing_starts():
    text = chart({"s": {"invoke": [{"src": "page", "input": {"text": "x"}, "onDone": "end"}] * 3}})
    assert run(text).status == "active"
    sim = run(text, fan_out=2)
    assert (sim.output["ceiling"], sim.running(page)) == ("fanOut", False)


@pytest.mark.parametrize(
    "text",
    [
        acting(*[action("set", "a", "{{context.a}}{{context.a}}")] * 40, context={"a": "x"}),
        acting(*[action("append", "b", "{{context.a}}")] * 90, context={"a": "x" * 50_000}),
        acting(*[action("set", "a", ["{{context.a}}"])] * 70, context={"a": 1}),
        acting(context={"a": "x" * 50_000}, output="{{context.a}}" * 100),
        acting(*[action("set", "b", "{{context.a}}")] * 400, context={"a": "x" * 50_000}),
    ],
    ids=["doubling", "appending", "nesting", "output", "copying"],
)
def test_data_that_grows_without_bound_hits_the_size_ceiling(text):
    assert run(text).output["ceiling"] == "size"


NEVER = "jr2.failure"
AGAIN = {"target": "s", "reenter": True, "guard": {"not": NEVER}, "actions": [action("increment", "n")]}
FAIL = {"src": "fail", "input": {"reason": "no"}}


@pytest.mark.parametrize(
    "state",
    [
        {"always": AGAIN | {"guard": {"or": [NEVER] * 2000 + [{"not": NEVER}]}}},
        {"always": AGAIN, "after": {str(n): {} for n in range(1, 100)}},
        {"always": AGAIN, "invoke": [{"src": "double", "input": {"n": 1}}] * 20},
        {"always": AGAIN, "entry": [action("set", "a", [""] * 1000)]},
        {"invoke": FAIL | {"onError": AGAIN | {"guard": NEVER}}, "entry": [action("clear", "a")] * 100},
    ],
    ids=["guards", "timers", "invokes", "templates", "failures"],
)
def test_a_loop_that_never_waits_is_ended_by_its_work_before_its_transitions_run_out(state):
    output = run(chart({"s": state}), transitions=1000).output
    assert (output["ceiling"], "in one step" in output["detail"]) == ("size", True)


def test_work_is_counted_afresh_in_each_step():
    lap = {"entry": [action("set", "b", "{{context.a}}")] * 30, "after": {"1000": {"target": "s", "reenter": True}}}
    sim = run(chart({"s": lap}, context={"a": "x" * 90_000}), transitions=10)
    sim.advance(11)
    assert sim.output["ceiling"] == "transitions"


def test_listing_what_a_gate_would_take_stops_asking_costly_guards_but_a_real_event_is_still_judged():
    asked = []

    def never(value: str) -> bool:
        asked.append(value)
        return False

    route = {"target": "end", "guard": {"type": "never", "params": {"value": "{{context.a}}"}}}
    names = [*(f"e{n}" for n in range(63)), "escalate"]
    events = {name: {"input": {"type": "object"}} for name in names}
    state = {"invoke": {"src": "gate"}, "on": dict.fromkeys(names, route)}
    sim = run(chart({"s": state}, events=events, context={"a": "x" * 80_000}), guards=[never])
    allowed = sim.allowed("plan.s")
    assert allowed == names[len(asked) :]
    assert 0 < len(asked) < 32
    assert not sim.send(Escalate())


def test_a_chart_passes_the_door_once_for_many_runs_but_each_input_is_checked():
    machine = Machine("loose", context=Job, input=Job)
    call = machine.state("running").invoke(open_body(), input=lambda job: {"chart": job.chart, job.service: "x"})
    call.on_outcome(to=machine.final("ended"))
    call.on_error(to=machine.failure("broken", reason="broken"))
    assert simulate(machine, {"chart": ALARM, "service": "service"}).running(analyst)
    assert simulate(machine, {"chart": ALARM, "service": "team"}).value == "ended"
    [binder] = Wrapper.of(compiled(machine)).binders
    assert binder.admit(ALARM) is binder.admit(ALARM, ["service"]) is binder.chart(binder.admit(ALARM).source)


def test_a_run_whose_chart_is_no_longer_admitted_does_not_fit():
    sim = run(ALARM)
    with pytest.raises(DriftError, match=r'no longer admitted.*"page" is not lent'):
        sim.restart(wrapper(effects=[]))
