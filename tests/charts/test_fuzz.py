"""A Chart is untrusted: no text may crash the door or the step, or reach a part that was not lent."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from jr2_trio.charts.door import ChartRefusal, admit
from jr2_trio.charts.wrapper import read_chart
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.saved import restore, save
from jr2_trio.statechart.signals import Deliver, Done, Fire, Moment, Settle
from jr2_trio.statechart.step import start, step

from .lending import ALARM, MODEL, open_body

BODY = open_body(machines=[])
OUTCOMES = ("done", "refused", "ceiling")
MOMENT = Moment("run", "instance", 0)
WORDS = [
    *("type", "initial", "states", "history", "invoke", "on", "always", "after", "entry", "exit", "output"),
    *("src", "id", "input", "onDone", "onError", "target", "guard", "actions", "reenter", "not", "and", "or"),
    *("params", "path", "from", "by", "$ref", "context", "agents", "model", "instructions", "workspace"),
    *("properties", "required", "items", "enum", "const", "minItems", "prompt", "gate", "meta", "text"),
    *("final", "parallel", "compound", "deep", "set", "append", "increment", "clear", "object", "array"),
    *("look", "ask", "wake", "closed", ".look", "#alarm.ask", "#alarm", "", ".", "0", "soon", "agent.fault"),
    *("analyst", "page", "search", "fail", "rm", "note", "at_least", "jr2.sentBy", "jr2.failure", "write"),
    *("{{context.cause}}", "{{event.cause}}", "{{input.service}}", "context.cause", "cause.0", MODEL, "x/y"),
]
words = st.sampled_from(WORDS)
values = st.recursive(
    words | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


def holders(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from holders(child)


@st.composite
def mangled(draw, charts):
    text = copy.deepcopy(draw(charts))
    for _ in range(draw(st.integers(1, 2))):
        holder = draw(st.sampled_from(list(holders(text))))
        if isinstance(holder, list):
            holder.append(draw(values))
        else:
            holder[draw(st.sampled_from(list(holder)) | words if holder else words)] = draw(values)
    return text


KEYS = ["a", "b", "c"]
paths = st.sampled_from(["n", "list", "list.0", "list.3", "n.x", "deep.x.y"])
sources = st.sampled_from(["{{context.n}}", "{{context.list}}!", {"$ref": "context.list.0"}, [1], {"k": None}])
actions = st.lists(
    st.fixed_dictionaries({"type": st.sampled_from(["set", "append"]), "path": paths, "from": sources})
    | st.fixed_dictionaries({"type": st.sampled_from(["increment", "clear"]), "path": paths})
    | st.fixed_dictionaries({"type": st.just("note"), "params": st.fixed_dictionaries({"text": sources})}),
    max_size=2,
)
guards = st.fixed_dictionaries({"type": st.just("at_least"), "params": st.fixed_dictionaries({"value": sources})})
targets = st.sampled_from(["#f.a", "#f.b", "#f.c", "#f.end"])
moves = st.fixed_dictionaries({"target": targets}, optional={"actions": actions, "reenter": st.booleans()})
work = st.sampled_from(
    [
        {"invoke": {"src": "own", "input": {"prompt": "{{context.list}}"}}, "on": {"go": "#f.end"}},
        {"invoke": {"src": "gate", "input": {"gate": "g"}}, "on": {"go": "#f.b"}},
        {"invoke": {"src": "page", "input": {"text": "{{context.n}}!"}, "onDone": "#f.c", "onError": "#f.a"}},
        {"invoke": {"src": "fail", "input": {"reason": "no"}}},
        {},
    ]
)
leaves = st.builds(
    dict.__or__,
    work,
    st.fixed_dictionaries(
        {},
        optional={
            "entry": actions,
            "exit": actions,
            "after": st.dictionaries(st.sampled_from(["0", "soon"]), moves, max_size=1),
            "always": st.fixed_dictionaries({"target": targets, "guard": guards}),
        },
    ),
)
states = leaves | st.builds(
    lambda shape, x, y: shape | {"states": {"x": x, "y": y, "h": {"type": "history"}}, "after": {"9": ".h"}},
    st.sampled_from([{"initial": "x"}, {"type": "parallel"}]),
    leaves,
    leaves,
)
charts = st.builds(
    lambda a, b, c: {
        "id": "f",
        "context": {"n": 1, "list": [5]},
        "events": {"go": {"input": {"type": "object"}}},
        "agents": {"own": {"model": MODEL, "instructions": "", "workspace": "read"}},
        "initial": "a",
        "states": {"a": a, "b": b, "c": c, "idle": {"on": {"go": "a"}}, "end": {"type": "final"}},
    },
    states,
    states,
    states,
)


def admitted(text):
    try:
        chart = admit(text, BODY, ["service"])
    except ChartRefusal as refusal:
        report = refusal.report
    else:
        assert_only_lent_parts(chart)
        return chart
    assert report
    assert all(line.isprintable() and ": " in line for line in report)
    return None


def assert_only_lent_parts(chart):
    for invoke in chart.invokes():
        if invoke.kind is InvokeKind.TURN and invoke.slot not in BODY.agents.values():
            own = invoke.slot
            assert (own.model, own.tools, own.mcp) == (MODEL, (), ())
            assert own.workspace in ("none", "read")
        elif invoke.kind not in (InvokeKind.GATE, InvokeKind.FAIL):
            assert invoke.slot in (*BODY.agents.values(), *BODY.effects.values())


def signals(actor):
    yield from (Fire((), serial) for serial in actor.timers if actor.timers[serial].seconds < 60)
    for serial, running in actor.invocations.items():
        is_effect = running.invoke.kind is InvokeKind.EFFECT
        yield Settle((), serial, Done({"outcome": "unknown"})) if is_effect else Deliver((), "go", {})


@settings(max_examples=300)
@given(mangled(st.just(ALARM) | charts))
def test_a_mangled_chart_is_refused_in_words_or_keeps_to_what_was_lent(text):
    admitted(text)


@settings(max_examples=100)
@given(st.binary(max_size=30), st.integers(0, 700))
def test_mangled_bytes_are_refused_in_words(noise, at):
    source = json.dumps(ALARM).encode()
    try:
        admitted(read_chart(source[:at] + noise + source[at:]))
    except ChartRefusal as refusal:
        [line] = refusal.report
        assert line.startswith("(chart): ")


@settings(max_examples=150)
@given(charts, st.randoms(use_true_random=False))
def test_an_admitted_chart_runs_and_restores_with_no_error_of_jr2s_own(text, random):
    if (chart := admitted(text)) is None:
        return
    result = start(chart, {}, MOMENT)
    for _ in range(8):
        if result.ending is not None or not (possible := list(signals(result.snapshot.root))):
            break
        snapshot = restore(chart, save(result.snapshot), result.snapshot.serial, MOMENT)
        result = step(snapshot, random.choice(possible), MOMENT)
    assert not isinstance(result.ending, Done) or result.ending.output["outcome"] in OUTCOMES
