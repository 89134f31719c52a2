"""The Chart grammar as JSON Schema, whole or narrowed to what one Open body lends."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, get_args

from jr2_harness.protocol.turns import ThinkingLevel
from jr2_trio.authoring.wrappers.open_body import LentFunction, OpenBody

from .lent import ACCESS, BUILT_IN_ACTIONS, FAILURE, SENT_BY, allowed_access, lent_slots
from .references import PATH
from .text import ReportLine
from .validation import Schema, schema_faults, validator_of

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_NAME: Schema = {"type": "string", "pattern": "^[A-Za-z0-9_-]+$", "maxLength": 64}
_PATH: Schema = {
    "type": "string",
    "pattern": f"^{PATH}$",
    "description": 'A context path, without "context."',
}
_PATTERNS = {
    _NAME["pattern"]: "a name, in letters, digits, _ and -",
    _PATH["pattern"]: 'a path such as "notes" or "review.0.text"',
}
_TEXT: Schema = {"type": "string"}
_SAMPLE_STATE = {"entry": [{"type": "increment", "path": "visits"}], "after": {"1000": {"target": "next"}}}


def grammar(body: OpenBody | None = None) -> Schema:
    """With a body, lent names and allowed models are enums, and what it does not lend is left out."""
    chart = _object(
        ["initial", "states"],
        **{"$schema": _TEXT},
        version={"const": 1},
        id=_NAME,
        context={"type": "object", "description": "Plain data. Actions change it; references read it."},
        events=_named(_ref("Event")),
        agents=_named(_ref("Agent")),
        initial=_TEXT,
        states=_named(_ref("State")),
        output={"description": "What the Chart gives when it reaches a top-level final state."},
    )
    definitions = {
        "Event": _object(
            ["input"],
            input={"type": "object", "description": 'The payload\'s JSON Schema, with "type": "object".'},
            description=_TEXT,
            audience={"enum": ["agent", "external", "any"]},
        ),
        "Agent": _agent(body),
        "State": _state(body),
        "Invoke": _invoke(body),
        "Transitions": _one_or_list(_ref("Transition")),
        "Transition": _either(
            _TEXT,
            _object(
                [],
                target=_one_or_list(_TEXT),
                guard=_ref("Guard"),
                actions=_list(_ref("Action")),
                reenter={"type": "boolean"},
                description=_TEXT,
            ),
        ),
        "Guard": _guard(body),
        "Action": _action(body),
    }
    if body is not None and not body.models:
        del chart["properties"]["agents"], definitions["Agent"]
    return {**chart, "$defs": {f"Chart{name}": schema for name, schema in definitions.items()}}


def grammar_faults(text: object) -> Iterator[ReportLine]:
    return schema_faults(_validator(), text, ())


@cache
def _validator() -> "Validator":
    return validator_of(grammar(), _PATTERNS)


def _agent(body: OpenBody | None) -> Schema:
    return _object(
        ["model", "instructions", *([] if body is None or body.workspace == "write" else ["workspace"])],
        model=_TEXT if body is None else _one_of(body.models),
        instructions=_TEXT,
        description=_TEXT,
        workspace={"enum": list(ACCESS if body is None else allowed_access(body))},
        thinkingLevel={"enum": list(get_args(ThinkingLevel))},
    )


def _state(body: OpenBody | None) -> Schema:
    transitions = {"type": "object", "additionalProperties": _ref("Transitions")}
    delays = "" if body is None or not body.delays else f", or a lent delay: {', '.join(body.delays)}"
    state = _object(
        [],
        type={"enum": ["atomic", "compound", "parallel", "final", "history"]},
        initial=_TEXT,
        states=_named(_ref("State")),
        history={"enum": ["shallow", "deep"]},
        invoke=_one_or_list(_ref("Invoke")),
        on=transitions,
        always=_ref("Transitions"),
        after={**transitions, "description": f"Each key is a number of milliseconds{delays}."},
        entry=_list(_ref("Action")),
        exit=_list(_ref("Action")),
        output={},
        meta={},
        tags=_list(_TEXT),
        description=_TEXT,
    )
    return {**state, "examples": [_SAMPLE_STATE]}


def _invoke(body: OpenBody | None) -> Schema:
    src = _TEXT
    if body is not None:
        slots = lent_slots(body)
        src = _one_of(slots) if not body.models or slots else _NAME
        if body.models and slots:
            src = _either(src, {**_NAME, "description": "One of the Chart's own agents."})
        src = {**src, "description": "\n".join(f"{name}: {slot.summary}" for name, slot in slots.items())}
    return _object(["src"], src=src, id=_NAME, input={}, onDone=_ref("Transitions"), onError=_ref("Transitions"))


def _guard(body: OpenBody | None) -> Schema:
    guards = {**_list(_ref("Guard")), "minItems": 1}
    operators = [_object([key], **{key: guards if key != "not" else _ref("Guard")}) for key in ("not", "and", "or")]
    if body is None:
        return _either(_TEXT, _object(["type"], type=_TEXT, params={"type": "object"}), *operators)
    sent_by = _object(["type", "params"], type={"const": SENT_BY}, params=_object(["id"], id=_TEXT))
    lent = [_call(name, guard) for name, guard in body.guards.items()]
    failure = _object(["type"], type={"const": FAILURE})
    return _either(_one_of([*body.guards, FAILURE]), *lent, sent_by, failure, *operators)


def _action(body: OpenBody | None) -> Schema:
    write = {"path": _PATH, "from": {"description": "A value, which may hold references."}}
    built_in = [
        _object(["type", "path", "from"], type={"const": "set"}, **write),
        _object(["type", "path", "from"], type={"const": "append"}, **write),
        _object(["type", "path"], type={"const": "increment"}, path=_PATH, by={"type": "integer"}),
        _object(["type", "path"], type={"const": "clear"}, path=_PATH),
    ]
    if body is not None:
        return _either(*built_in, *(_call(name, action) for name, action in body.actions.items()))
    lent = {"type": "string", "not": {"enum": list(BUILT_IN_ACTIONS)}}
    return _either(*built_in, _object(["type"], type=lent, params={"type": "object"}))


def _call(name: str, lent: LentFunction) -> Schema:
    fields = {str(field.alias): field.is_required() for field in lent.params.model_fields.values()}
    params = _object([key for key, required in fields.items() if required], **{key: {} for key in fields})
    call = _object(["type", *(["params"] if any(fields.values()) else [])], type={"const": name}, params=params)
    return {**call, "description": lent.function.__doc__} if lent.function.__doc__ else call


def _object(required: Sequence[str], /, **properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


def _named(value: Schema) -> Schema:
    return {"type": "object", "propertyNames": _NAME, "additionalProperties": value}


def _one_of(names: Iterable[str]) -> Schema:
    return {"type": "string", "enum": listed} if (listed := list(names)) else {"not": {}}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _one_or_list(item: Schema) -> Schema:
    return _either(item, _list(item))


def _either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/Chart{name}"}
