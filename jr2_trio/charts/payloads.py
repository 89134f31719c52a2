"""A Chart's events. Their schemas keep to cheap keywords: no pattern, reference or combination."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from jr2_trio.statechart.chart import EventSender, EventType
from jr2_trio.wire.bodies import InvalidFields

from .text import ReportLine, Where, dotted
from .validation import plain_validator, schema_faults, validator_of

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_LONGEST_LIST = 100  # each is gone through for every item of a payload
_TYPE = {"type": "string", "enum": ["object", "array", "string", "number", "integer", "boolean", "null"]}
_SCHEMA = {"$ref": "#/$defs/Schema"}
KEYWORDS: dict[str, Any] = {
    "type": {"anyOf": [_TYPE, {"type": "array", "items": _TYPE, "minItems": 1, "maxItems": 7}]},
    "properties": {"type": "object", "additionalProperties": _SCHEMA},
    "required": {"type": "array", "items": {"type": "string"}, "maxItems": _LONGEST_LIST},
    "items": _SCHEMA,
    "enum": {"type": "array", "minItems": 1, "maxItems": _LONGEST_LIST},
    "const": {},
    "additionalProperties": {"anyOf": [{"type": "boolean"}, _SCHEMA]},
    **{keyword: {"type": "string"} for keyword in ("description", "title")},
    **{k: {"type": "number"} for k in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")},
    **{k: {"type": "integer", "minimum": 0} for k in ("minLength", "maxLength", "minItems", "maxItems")},
}


@dataclass(frozen=True, slots=True)
class ChartEvent:
    """What set a Chart's transition off, as its `event.` references see it."""

    fields: Mapping[str, Any]
    sender: EventSender | None = None

    def __str__(self) -> str:
        return str(self.fields.get("output", self.fields))


def payload_schema_faults(schema: Mapping[str, Any], where: Where) -> Iterator[ReportLine]:
    if faults := list(islice(schema_faults(_validator(), _without_dialect(schema), where), 20)):
        yield from faults
        return
    if schema.get("type") != "object":
        yield ReportLine(where, 'must have "type": "object"')
    for reserved in ("type", "sender"):
        if reserved in schema.get("properties", ()) or reserved in schema.get("required", ()):
            yield ReportLine((*where, "properties", reserved), f'jr2 sets an event\'s "{reserved}"; rename this field')


def event_type(name: str, text: Mapping[str, Any]) -> EventType:
    schema = _without_dialect(text["input"])
    declared = {*schema.get("properties", ()), *schema.get("required", ())}

    def parse(data: Mapping[str, Any], sender: EventSender | None) -> ChartEvent:
        fields = {key: value for key, value in data.items() if key != "type"}
        if faults := list(islice(schema_faults(plain_validator(schema), fields, ()), 5)):
            message = "; ".join(f"{dotted(f.where) if f.where else 'it'} {f.message}" for f in faults)
            raise InvalidFields(message, ((fault.where, fault.message) for fault in faults))
        if "additionalProperties" not in schema:
            fields = {key: value for key, value in fields.items() if key in declared}
        return ChartEvent({**fields, "type": name}, sender)

    return EventType(name, text.get("description"), text.get("audience"), lambda: schema, parse, source=text)


def presence(schema: Mapping[str, Any], path: Sequence[str]) -> bool | None:
    """True if every payload has a value at `path`, False if some may, None if the schema declares none."""
    certain = True
    for segment in path:
        if segment in schema.get("properties", ()) or segment in schema.get("required", ()):
            certain &= schema.get("type") == "object" and segment in schema.get("required", ())
            schema = schema.get("properties", {}).get(segment, {})
        elif segment.isdigit() and (schema.get("type") == "array" or "items" in schema):
            certain &= schema.get("type") == "array" and int(segment) < schema.get("minItems", 0)
            schema = schema.get("items", {})
        else:
            return None
    return certain


def _without_dialect(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {keyword: value for keyword, value in schema.items() if keyword != "$schema"}


@cache
def _validator() -> "Validator":
    schema = {"type": "object", "properties": KEYWORDS, "additionalProperties": False}
    return validator_of({**_SCHEMA, "$defs": {"Schema": schema}}, patterns={})
