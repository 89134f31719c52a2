import pytest
from jsonschema import Draft202012Validator

from jr2_trio import Agent, Command, LoadError, Machine
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.charts.binding import attach
from jr2_trio.charts.door import ChartRefusal, admit
from jr2_trio.charts.grammar import grammar
from jr2_trio.charts.wrapper import Wrapper

from .lending import ALARM, GONE, MODEL, alarm, analyst, open_body

BODY = open_body()
ENTRY = "states.closed.entry"
ESCALATE = "states.ask.on.escalate"
COPY = "states.look.on.diagnosed.actions"
PAYLOAD = "events.diagnosed.input"
PROMPT = "states.look.invoke.input.prompt"


def report(text, body=BODY, input_keys=("service",)):
    try:
        admit(text, body, input_keys)
    except ChartRefusal as refusal:
        return refusal.report
    return []


def nested(depth, wrap, core):
    return core if depth == 0 else wrap(nested(depth - 1, wrap, core))


def guarded(guard):
    return {ESCALATE: {"target": "wake", "guard": guard}}


def setting(path, source, kind="set"):
    return {"type": kind, "path": path, "from": source}


def agent(**changes):
    return {"model": MODEL, "instructions": "Look.", "workspace": "none"} | changes


REFUSALS = [
    # Raw JSON
    ({"context.a": nested(64, lambda inner: [inner], 1)}, "context.a.0.0", "nests deeper than 64 levels"),
    ({"context.__proto__": 1}, "context.__proto__: ", "may not be a key"),
    ({"states.constructor": {}}, "states.constructor: ", "may not be a key"),
    ({"context.a": float("nan")}, "context.a: ", "is not a finite number"),
    ({"context.a": 10**400}, "context.a: ", "is not a finite number"),
    ({"context.a": "\ud800"}, "context.a: ", "half of a surrogate pair"),
    ({"context.a": [0] * 30_000}, "(chart): ", "JSON values"),
    # Size
    ({"context.a": "é" * 50_000}, "(chart): ", "bytes; the size ceiling is 100000"),
    ({f"states.s{n}": {} for n in range(196)}, "(chart): ", "has 201 states; the most is 200"),
    ({"states.s": nested(8, lambda s: {"states": {"s": s}}, {})}, "states.s.states.s", "at most 8 levels"),
    ({ESCALATE: ["wake"] * 1000}, "(chart): ", "has 1003 transitions; the most is 1000"),
    ({f"events.e{n}.input": {} for n in range(63)}, "(chart): ", "has 65 events; the most is 64"),
    ({"states.wake.invoke": [{"src": "page"}] * 400}, "(chart): ", "has 403 invokes; the most is 400"),
    ({f"states.s{n}.invoke.src": "gate" for n in range(99)}, "(chart): ", "has 101 Gates and Turns"),
    ({"states.ask.invoke": [{"src": "gate"}] * 5}, "states.ask: ", "has 5 Gates and Turns; the most is 4"),
    # Grammar
    ({"on": {}}, "on: ", "is not a key here. The keys are: $schema, version, id"),
    ({"states.ask.id": "x"}, "states.ask.id: ", "is not a key here"),
    ({"states.ask.onDone": "wake"}, "states.ask.onDone: ", "is not a key here"),
    ({"initial": GONE}, "(chart): ", "needs initial"),
    ({"version": 2}, "version: ", "must be one of 1; got 2"),
    ({"id": "a b"}, "id: ", '"a b" is not a name, in letters'),
    ({"id": "alarm\n"}, "id: ", '"alarm\\n" is not a name'),
    ({"states.a b": {}}, "states: ", '"a b" is not a name'),
    ({ENTRY: {"type": "note"}}, f"{ENTRY}: ", "must be a list; got an object"),
    ({ENTRY: ["note"]}, f"{ENTRY}.0: ", 'must be an object; got "note"'),
    ({ENTRY: [{"type": "set", "path": "a"}]}, f"{ENTRY}.0: ", "needs from"),
    ({ENTRY: [{"type": "clear", "path": "a..b"}]}, f"{ENTRY}.0.path: ", "is not a path such as"),
    ({ENTRY: [{"type": "increment", "path": "a", "by": 0.5}]}, f"{ENTRY}.0.by: ", "must be a whole number"),
    ({ESCALATE: 7}, f"{ESCALATE}: ", "must be a string or an object or a list; got 7"),
    (guarded({"and": []}), f"{ESCALATE}.guard.and: ", "minItems: 1"),
    ({"events.escalate.audience": "all"}, "events.escalate.audience: ", '"agent", "external", "any"'),
    # Names
    (
        {"states.wake.invoke.src": "rm"},
        "states.wake.invoke.src: ",
        "It may be: analyst, page, search, double",
    ),
    (guarded({"not": "odd"}), f"{ESCALATE}.guard.not: ", "are: at_least, jr2.sentBy, jr2.failure"),
    (guarded("at_least"), f"{ESCALATE}.guard.params: ", "needs value. It takes {value, limit?}"),
    (guarded({"type": "jr2.sentBy", "params": {"id": "x"}}), ESCALATE, "They are: ask, analyst"),
    (
        guarded({"type": "jr2.sentBy", "params": {"id": "{{input.service}}"}}),
        ESCALATE,
        "not an Agent or a Gate",
    ),
    (guarded("jr2.sentBy"), f"{ESCALATE}.guard.params: ", "needs id"),
    ({ENTRY: [{"type": "assign"}]}, f"{ENTRY}.0.type: ", "are: set, append, increment, clear, note"),
    ({ENTRY: [{"type": "note", "params": {"text": "", "context": {}}}]}, ENTRY, "is not a key here"),
    ({"states.ask.after.later": "wake"}, "states.ask.after.later: ", "The lent delays are: soon"),
    ({"states.ask.after.3600001": "wake"}, "states.ask.after.3600001: ", "may run for 3600000 ms"),
    ({"states.ask.on.*": "wake"}, "states.ask.on.*: ", "only these exist: agent.fault, workspace.lost"),
    ({"states.wake.on": {"done.invoke.x": "ask"}}, "states.wake.on.done.invoke.x: ", "name a declared event"),
    # Events
    ({"states.ask.on.snooze": "wake"}, "states.ask.on.snooze: ", "Declared are: diagnosed, escalate"),
    ({"events.spare.input.type": "object"}, "events.spare: ", "no state handles it"),
    (
        {f"{PAYLOAD}.properties.cause.pattern": "(a+)+"},
        f"{PAYLOAD}.properties.cause.pattern: ",
        "is not a key",
    ),
    ({f"{PAYLOAD}.$ref": "#"}, f"{PAYLOAD}.$ref: ", "is not a key here"),
    ({f"{PAYLOAD}.properties.cause.$schema": ""}, f"{PAYLOAD}.properties.cause.$schema: ", "is not a key"),
    ({f"{PAYLOAD}.properties.cause.items": [{}]}, f"{PAYLOAD}.properties.cause.items: ", "must be an object"),
    ({f"{PAYLOAD}.type": "string"}, f"{PAYLOAD}: ", 'must have "type": "object"'),
    ({f"{PAYLOAD}.properties.type": {}}, f"{PAYLOAD}.properties.type: ", "rename this field"),
    ({f"{PAYLOAD}.properties.sender": {}}, f"{PAYLOAD}.properties.sender: ", "rename this field"),
    ({f"{PAYLOAD}.properties.cause.enum": list(range(101))}, f"{PAYLOAD}.properties.cause.enum: ", "maxItems: 100"),
    # Agents
    ({"agents.page": agent()}, "agents.page: ", "that name is lent or built in"),
    ({"agents.own": agent(model="openai/o9")}, "agents.own.model: ", f"Allowed are: {MODEL}"),
    ({"agents.own": agent(workspace="write")}, "agents.own.workspace: ", "is not allowed. Set: none, read"),
    ({"agents.own": {"model": MODEL, "instructions": ""}}, "agents.own.workspace: ", '"write", the default,'),
    # Structure
    ({ESCALATE: "wak"}, f"{ESCALATE}.target: ", "The states at the top level are: look, ask, wake"),
    ({ESCALATE: ".inner"}, f"{ESCALATE}.target: ", 'The states in "ask" are: (none)'),
    ({ESCALATE: "#other.wake"}, f"{ESCALATE}.target: ", 'the Chart\'s "id"'),
    ({ESCALATE: "#alarm.wake", "id": GONE}, f"{ESCALATE}.target: ", 'the Chart\'s "id"'),
    ({ESCALATE: {"target": ["wake", "look"]}}, f"{ESCALATE}.target.1: ", "a different region"),
    ({"initial": "start"}, "initial: ", "It may be: look, ask"),
    ({"states.ask.states.inner": {}}, "states.ask: ", 'needs "initial", one of: inner'),
    ({"states.spare.type": "parallel"}, "states.spare: ", "needs its regions"),
    ({"states.p": {"type": "parallel", "states": {"f": {"type": "final"}}}}, "states.p.states.f", "be final"),
    *(
        ({f"states.closed.{key}": value}, f"states.closed.{key}: ", f'type final has no "{key}"')
        for key, value in {"on": {}, "invoke": [], "always": [], "after": {}}.items()
    ),
    ({"states.ask.output": 1}, "states.ask.output: ", "only a top-level final state"),
    ({"states.closed.output": 1}, "states.closed.output: ", "Keep one of the two"),
    (
        {"states.a.always": "b", "states.b.always": {"target": "a", "guard": "jr2.failure"}},
        "states.a.always: ",
        "every one needs a guard",
    ),
    ({"states.a.always": {"actions": []}}, "states.a.always: ", "every one needs a guard"),
    (
        {"states.a": {"initial": "b", "states": {"b": {"always": "#alarm.a"}}}},
        "states.a.states.b.always: ",
        "every one needs a guard",
    ),
    ({"states.look.invoke.onDone": "ask"}, "states.look.invoke.onDone: ", "when the Agent picks an event"),
    (
        {"states.look.initial": "p", "states.look.states.p": {"type": "parallel", "states": {"r": {}}}},
        "states.look.invoke: ",
        "a parallel state below it",
    ),
    ({"states.look.on.diagnosed.target": GONE}, "states.look.invoke: ", "nothing ends this Turn"),
    ({"states.ask.invoke": [{"src": "gate", "id": "g"}] * 2}, "states.ask.invoke.1: ", "Give each its own"),
    (
        {"states.ask.invoke": [{"src": "gate", "id": "g"}, {"src": "gate", "input": {"gate": "g"}}]},
        "states.ask.invoke.1: ",
        "Give each its own",
    ),
    ({"states.wake.invoke.onDone": GONE}, "states.wake.invoke: ", 'needs "onDone"'),
    # Dataflow
    ({PROMPT: "{{context.caus}}"}, f"{PROMPT}: ", "no action is sure to write it. The context has: cause"),
    ({PROMPT: "{{context.cause.line}}"}, f"{PROMPT}: ", '"context.cause.line" is not in "context"'),
    ({PROMPT: "{{input.servce}}"}, f"{PROMPT}: ", "is not in the input. Its keys are: service"),
    ({PROMPT: "{{input.service.name}}"}, f"{PROMPT}: ", "Refer to input.service as a whole"),
    ({PROMPT: "{{event.cause}}"}, f"{PROMPT}: ", "cannot be read here"),
    ({PROMPT: "{{context.cause + 1}}"}, f"{PROMPT}: ", "there are no operators"),
    ({PROMPT: "{{context}}"}, f"{PROMPT}: ", "is not a reference"),
    ({"output": {"$ref": "context.cause", "or": 1}}, "output: ", "must be the only key"),
    ({"output": "{{event.output}}"}, "output: ", "cannot be read here"),
    ({ENTRY: [setting("a", "{{event.type}}")]}, f"{ENTRY}.0.from: ", "cannot be read here"),
    (
        {"states.ask.after.5": {"actions": [setting("a", "{{event.type}}")]}},
        "states.ask.after",
        "be read here",
    ),
    ({COPY: [setting("cause", "{{event.why}}")]}, f"{COPY}.0.from: ", "this event declares. It has: cause"),
    ({f"{PAYLOAD}.required": []}, "states.ask.invoke.input.meta.cause: ", "no action is sure to write it"),
    ({f"{PAYLOAD}.required": [], COPY: [setting("cause", "is {{event.cause}}")]}, COPY, "may be absent"),
    (
        {"states.wake.invoke.onDone": {"actions": [setting("a", "{{event.output.value}}")]}},
        "states.wake.invoke.onDone.actions.0.from: ",
        "It has: output",
    ),
    ({ENTRY: [setting("a", "{{context.a.b}}")]}, f"{ENTRY}.0.from: ", "no action is sure to write it"),
    # Invoke inputs
    ({"states.look.invoke.input": GONE}, "states.look.invoke.input: ", "needs prompt"),
    ({PROMPT: 7}, f"{PROMPT}: ", "must be a string or a reference; got 7"),
    ({"states.look.invoke.input": {"$ref": "input.service"}}, "states.look.invoke.input: ", "written out"),
    ({"states.look.invoke.input.endpoint": "x"}, "states.look.invoke.input.endpoint: ", "is not a key here"),
    ({"states.look.invoke.input.continue": False}, "states.look.invoke.input.continue: ", "must be true"),
    ({"states.look.invoke.input.model": "{{input.service}}"}, "states.look.invoke.input.model: ", "allowed"),
    ({"states.look.invoke.input.thinkingLevel": "max"}, "states.look.invoke.input.thinkingLevel: ", "xhigh"),
    ({"states.wake.invoke.input.to": "x"}, "states.wake.invoke.input.to: ", "It takes {text}"),
    ({"states.wake.invoke.src": "search"}, "states.wake.invoke.input: ", "needs word"),
    ({"states.wake.invoke.input.text": ["x"]}, "states.wake.invoke.input.text: ", "a string or a reference"),
    ({"states.ask.invoke.input.gate": "{{input.service}}"}, "states.ask.invoke.input.gate: ", "literal name"),
    ({"states.ask.invoke.input.accepts": []}, "states.ask.invoke.input.accepts: ", "It takes {gate?, meta?}"),
    ({"states.ask.invoke.input.meta": "x"}, "states.ask.invoke.input.meta: ", "must be an object"),
    ({"states.ignored.invoke.input": {}}, "states.ignored.invoke.input: ", "needs reason"),
    # The trial build
    ({ESCALATE: ["wake", "closed"]}, f"{ESCALATE}.1: ", "never taken, since an earlier one has no guard"),
    ({"events.escalate.audience": "agent"}, "states.ask.invoke: ", "accepts nothing"),
    ({"events.diagnosed.audience": "external"}, "states.look.invoke: ", "has nothing to pick"),
]


@pytest.mark.parametrize(("changes", "where", "why"), REFUSALS)
def test_a_fault_is_reported_at_its_path_with_its_remedy(changes, where, why):
    lines = report(alarm(changes))
    assert any(line.startswith(where) and why in line for line in lines), lines


ITEMS = {"type": "array", "minItems": 1, "items": {"type": "string"}}
DETAIL = {"type": "object", "properties": {"lines": ITEMS}, "required": ["lines"]}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"$schema": "https://example.com/chart.json", "version": 1.0, f"{PAYLOAD}.$schema": "draft"},
        {ESCALATE: "#alarm.wake", "states.ask.after.soon": "wake"},
        {"agents.own": agent(), "states.look.invoke.src": "own"},
        {PROMPT: "{{ context.a.0.b }}", "context.a": [{"b": None}]},
        {PROMPT: "{{context.a}}", ENTRY: [{"type": "increment", "path": "a.b"}]},
        {PROMPT: "{{context.cause.lines.0}}", f"{PAYLOAD}.properties.cause": DETAIL},
        {f"{PAYLOAD}.required": [], "context.cause": ""},
        {f"{PAYLOAD}.properties": GONE},
        {"states.ask.after.5": "ask", ESCALATE: "ask"},
        {COPY: [setting("cause", "{{event.type}} from {{event.sender.party}} {{event.sender.id}}")]},
        {"states.wake.invoke.onError": {"target": "ask", "actions": [setting("a", "{{event.error}}")]}},
        guarded({"or": [{"type": "at_least", "params": {"value": 1}}, {"not": "jr2.failure"}]}),
    ],
)
def test_a_sound_chart_is_admitted_and_fits_the_served_schema(changes):
    assert report(alarm(changes)) == []
    Draft202012Validator(grammar(BODY)).validate(alarm(changes))


def test_an_index_past_min_items_may_be_absent():
    changes = {f"{PAYLOAD}.properties.cause": DETAIL, COPY: [setting("cause", "a {{event.cause.lines.1}}")]}
    assert "may be absent" in report(alarm(changes))[0]


def test_faults_come_together_in_the_order_of_the_rules():
    changes = {
        "states.ignored.invoke.input": {},
        PROMPT: "{{input.nope}}",
        ESCALATE: "nowhere",
        "agents.own": agent(model="x/y"),
        "events.spare.input.type": "object",
        "states.wake.invoke.src": "rm",
    }
    assert [line.partition(": ")[0] for line in report(alarm(changes))] == [
        "states.wake.invoke.src",
        "events.spare",
        "agents.own.model",
        f"{ESCALATE}.target",
        PROMPT,
        "states.ignored.invoke.input",
    ]


def test_a_grammar_fault_ends_the_check():
    assert len(report(alarm({"extra": 1, "states.wake.invoke.src": "rm"}))) == 1


@pytest.mark.parametrize("text", [None, "{}", [], 7])
def test_anything_but_an_object_is_refused(text):
    assert report(text)[0].startswith("(chart): must be an object")


def test_a_report_is_short_and_cannot_drive_a_terminal():
    lines = report(alarm({f"\x1b[2J\n\u202e{n}" + "x" * 200: 1 for n in range(150)}))
    assert lines[-1] == "(chart): has more faults than these 100"
    assert all(line.isprintable() and len(line) < 250 for line in lines)


def test_gates_and_failures_are_there_only_if_lent():
    lines = report(ALARM, open_body(gate=False, fail=False))
    assert [line.partition(". ")[0] for line in lines] == [
        'states.ask.invoke.src: "gate" is not lent',
        'states.ignored.invoke.src: "fail" is not lent',
    ]


def test_the_narrowed_schema_names_only_what_is_lent():
    schema = grammar(open_body(models=[], gate=False))
    Draft202012Validator.check_schema(schema)
    assert "agents" not in schema["properties"]
    assert schema["$defs"]["ChartInvoke"]["properties"]["src"]["enum"] == [
        "analyst",
        "page",
        "search",
        "double",
        "fail",
    ]
    assert "Wake whoever is on call" in schema["$defs"]["ChartInvoke"]["properties"]["src"]["description"]
    assert grammar(BODY)["$defs"]["ChartAgent"]["properties"]["model"]["enum"] == [MODEL]
    assert not Draft202012Validator(schema).is_valid(ALARM)


def test_one_body_that_admits_a_chart_is_enough_and_otherwise_each_reports():
    machine = Machine("two")
    machine.state("a").invoke(open_body("strict", gate=False))
    machine.state("b").invoke(open_body("loose"))
    attach(compiled(machine))
    wrapper = Wrapper.of(compiled(machine))
    wrapper.admit(ALARM)
    with pytest.raises(ChartRefusal) as refusal:
        wrapper.admit(alarm({"initial": "x"}))
    assert {line.partition(": ")[0] for line in refusal.value.report} == {'body "strict"', 'body "loose"'}


async def slow(): ...


def append(): ...


def anything(**params): ...


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"turns": 0}, "the ceiling turns must be a whole number above 0"),
        ({"wall_clock": "30d"}, "at most 24 days"),
        ({"wall_clock": "soon"}, "is not a duration"),
        ({"size": 2**20 + 1}, "size is at most 1048576"),
        ({"agents": [analyst, analyst]}, "analyst is lent twice"),
        ({"effects": [Command("analyst", ["true"])]}, "analyst is lent twice"),
        ({"agents": [Agent("gate", model=MODEL, instructions="")]}, "gate is a built-in name"),
        ({"actions": [append]}, "append is a built-in name"),
        ({"agents": ["analyst"]}, "agents is a list of Agent objects"),
        ({"guards": [lambda: True]}, "for a lambda, write a def"),
        ({"guards": [slow]}, "Lend it as an @effect"),
        ({"guards": [anything]}, "must name each parameter"),
        ({"delays": {"a.b": 1}}, "got 'a.b'"),
        ({"models": ["haiku"]}, '"<provider>/<id>"'),
        ({"workspace": "all"}, "workspace is one of"),
    ],
)
def test_an_unsound_open_body_is_refused_at_its_line(changes, why):
    with pytest.raises(LoadError, match=r"lending\.py:\d+") as error:
        open_body(**changes)
    assert why in str(error.value)
