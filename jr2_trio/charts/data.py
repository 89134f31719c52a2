"""A running Chart's data: resolving references, and the four built-in actions. All of it is bounded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NoReturn

from pydantic import BaseModel, JsonValue
from pydantic_core import from_json, to_json

from jr2_trio.outcomes import ChartRefused
from jr2_trio.statechart.chart import EndMachine
from jr2_trio.statechart.signals import Failure, Fault
from jr2_trio.wire.limits import CHART_DATA_BYTES, JSON_DEPTH, MIB

from .meter import charge_call, charge_context, charge_copy, charge_template, hit_ceiling
from .references import PLACEHOLDER, Path, Reference, whole_reference
from .text import is_number

ABSENT: Final = object()


def refuse(*report: str) -> NoReturn:
    raise EndMachine(ChartRefused(report=list(report)).wire())


@dataclass(slots=True)
class Data:
    """The step's context for a Chart. It keeps the input, since `input.` references last for its life."""

    context: dict[str, Any]
    input: dict[str, Any]
    most_bytes: int
    """No less than the size of `context`, which is measured only when this passes the limit."""

    def grew(self, by: int) -> None:
        charge_call(by)
        self.most_bytes += by
        if self.most_bytes > CHART_DATA_BYTES:
            self.measure()

    def measure(self) -> None:
        self.most_bytes = len(to_json(self.context))
        _check_size(self.most_bytes, "its context")
        charge_call(self.most_bytes)


@dataclass(frozen=True, slots=True)
class DataCodec:
    initial: bytes

    def create(self, input: Any) -> Data:
        return Data(from_json(self.initial), input, len(self.initial))

    def load(self, text: bytes) -> Data:
        charge_context(text)
        saved = from_json(text)
        return Data(saved["context"], saved["input"], len(text))

    def dump(self, data: Data) -> bytes:
        text = to_json({"context": data.context, "input": data.input})
        charge_context(text)
        return text


class Resolver:
    """Fills in one template. What it inserts is a copy, and is never scanned for references."""

    def __init__(self, data: Data, payload: Any, origin: str) -> None:
        self._data = data
        self._payload = payload
        self._origin = origin
        self._bytes = 0

    def value(self, template: Any) -> Any:
        if (reference := whole_reference(template)) is not None:
            return from_json(self._encoded(reference))
        if isinstance(template, str):
            return PLACEHOLDER.sub(self._inserted, template)
        if isinstance(template, list):
            return [self.value(item) for item in template]
        if isinstance(template, dict):
            return {key: self.value(item) for key, item in template.items()}
        return template

    def text(self, template: Any) -> str:
        value = self.value(template)
        return value if isinstance(value, str) else to_json(value).decode()

    def is_absent(self, template: Any) -> bool:
        reference = whole_reference(template)
        return reference is not None and self._find(reference) is ABSENT

    def _inserted(self, placeholder: re.Match[str]) -> str:
        return self.text(placeholder[0])

    def _encoded(self, reference: Reference) -> bytes:
        value = self._find(reference)
        if value is ABSENT:
            refuse(f"(run time): {self._origin}: {reference} is absent")
        encoded = to_json(value)
        charge_copy(encoded)
        self._bytes += len(encoded)
        _check_size(self._bytes, f"the value at {self._origin}")
        return encoded

    def _find(self, reference: Reference) -> Any:
        if reference.root == "event":
            return value_at(_event_fields(self._payload, reference.path[0]), reference.path)
        return value_at(self._data.context if reference.root == "context" else self._data.input, reference.path)


def _event_fields(payload: Any, wanted: str) -> Mapping[str, Any]:
    # A real error's text could carry a secret into a prompt.
    if isinstance(payload, Failure | Fault):
        return {"error": "the invoke failed" if isinstance(payload, Failure) else "the invoke hit an error"}
    if wanted == "sender":
        return {} if payload.sender is None else {"sender": {"party": payload.sender.party, "id": payload.sender.id}}
    if isinstance(payload, BaseModel):  # raised by a lent action
        return payload.model_dump(mode="json")
    fields: Mapping[str, Any] = payload.fields
    return fields


def value_at(value: Any, path: Sequence[str]) -> Any:
    for segment in path:
        if isinstance(value, dict) and segment in value:
            value = value[segment]
        elif isinstance(value, list) and segment.isdigit() and int(segment) < len(value):
            value = value[int(segment)]
        else:
            return ABSENT
    return value


def checked_output(output: JsonValue) -> JsonValue:
    _check_size(len(to_json(output)), "its output")
    return output


def apply(action: Mapping[str, Any], data: Data, payload: Any, origin: str) -> None:
    """Run a `set`, `append`, `increment` or `clear`."""
    path = tuple(action["path"].split("."))
    old = value_at(data.context, path)
    match action["type"]:
        case "clear":
            charge_call(0)
            if old is not ABSENT:
                parent = value_at(data.context, path[:-1])
                del parent[int(path[-1]) if isinstance(parent, list) else path[-1]]
            return
        case "increment":
            added = new = (old if is_number(old) else 0) + int(action.get("by", 1))
            if not is_number(new):
                refuse(f"(run time): {origin}: the number is too large")
        case kind:
            charge_template(to_json(action["from"]))
            resolver = Resolver(data, payload, origin)
            if resolver.is_absent(action["from"]):
                return
            added = new = resolver.value(action["from"])
            if kind == "append":
                earlier = [] if old is ABSENT else old if isinstance(old, list) else [old]
                new = [*earlier, added]
                charge_call(len(earlier))
                added = [added] if isinstance(old, list) else new
    if len(path) + _depth(added) > JSON_DEPTH:
        hit_ceiling("size", f"its context nests deeper than {JSON_DEPTH} levels")
    _write(data.context, path, new, origin)
    data.grew(len(to_json(added)) + sum(len(segment) + 6 for segment in path))


def _write(holder: Any, path: Path, value: Any, origin: str) -> None:
    segment, rest = path[0], path[1:]
    if rest:
        below = value_at(holder, [segment])
        below = below if isinstance(below, dict | list) else {}
        _write(below, rest, value, origin)
        value = below
    if isinstance(holder, dict):
        holder[segment] = value
    elif segment.isdigit() and int(segment) <= len(holder):
        holder[int(segment) : int(segment) + 1] = [value]
    else:
        refuse(f"(run time): {origin}: a list of {len(holder)} items has no place {segment}")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def _check_size(size: int, what: str) -> None:
    if size > CHART_DATA_BYTES:
        hit_ceiling("size", f"{what} is over {CHART_DATA_BYTES // MIB} MiB")
