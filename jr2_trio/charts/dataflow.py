"""The door's rule that every reference has a supplier. The order in which states run is not considered."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from jr2_trio.statechart.chart import AGENT_FAULT, WORKSPACE_LOST, RouteKind
from jr2_trio.wire.limits import CHART_PATH_SEGMENTS

from .data import ABSENT, value_at
from .outline import Edge, Outline
from .payloads import presence
from .references import Path, Reference, whole_reference, written_references
from .text import ReportLine, Where, choices, shown

_MOST_STEPS = 50_000


def _fields(*required: str, **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": {key: {} for key in required} | more, "required": list(required)}


_ENVELOPE = _fields("type", "sender", sender=_fields("party", "id"))
_OWN_EVENTS = {AGENT_FAULT: _fields("instanceId", "reason"), WORKSPACE_LOST: _fields(reason={}, message={})}
_RESULTS = {RouteKind.OUTCOME: _fields("output"), RouteKind.ERROR: _fields("error")}


def dataflow_faults(outline: Outline, input_keys: Collection[str] | None) -> Iterator[ReportLine]:
    """With `input_keys` None, any key of the input is taken to be there."""
    flow = _Flow(outline, input_keys)
    for where, template, edge, is_from in _templates(outline):
        may_be_absent = is_from and whole_reference(template) is not None
        for at, written in written_references(template, where):
            if flow.steps > _MOST_STEPS:
                yield ReportLine((), "has too many references, or copies too tangled, to check. Make it simpler")
                return
            reference = Reference.parse(written)
            if reference is None:
                yield ReportLine(at, _malformed(written))
            elif why := flow.lacks(reference, edge, may_be_absent):
                yield ReportLine(at, f"{shown(str(reference))} {why}")


def _templates(outline: Outline) -> Iterator[tuple[Where, object, Edge | None, bool]]:
    """Each value where references resolve, the transition whose event it may read, and if it is a `from`."""
    for call in outline.calls:
        yield (*call.where, "input"), call.text.get("input"), None, False
    for use in (*outline.guards, *outline.actions):
        for key in ("from", "params"):
            yield (*use.where, key), use.text.get(key), use.edge, key == "from"
    for state in outline.states:
        yield (*state.where, "output"), state.text.get("output"), None, False


def _malformed(written: object) -> str:
    if isinstance(written, dict):
        return '"$ref" must be the only key of its object, and a string'
    return (
        f"{shown(written)} is not a reference. Write context., event. or input. and then a path; there are no operators"
    )


class _Flow:
    def __init__(self, outline: Outline, input_keys: Collection[str] | None) -> None:
        self.steps = 0
        self._input_keys = input_keys
        self._initial = outline.text.get("context", {})
        self._schemas = _OWN_EVENTS | {
            name: event["input"]
            for name, event in outline.text.get("events", {}).items()
            if not outline.payload_faults[name]
        }
        self._written: set[Path] = set()
        """Each path that an action writes, and those above it."""
        self._copies: dict[Path, list[tuple[Reference, Edge | None]]] = defaultdict(list)
        for action in outline.actions:
            kind, source = action.text["type"], whole_reference(action.text.get("from"))
            if kind not in ("set", "append", "increment") or self._is_optional(source, action.edge):
                continue
            path = tuple(action.text["path"].split("."))
            self._written.update(path[:length] for length in range(1, len(path) + 1))
            if kind == "set" and source is not None:
                self._copies[path].append((source, action.edge))

    def lacks(self, reference: Reference, edge: Edge | None, may_be_absent: bool = False) -> str | None:
        """Why nothing supplies the reference, or None if something does."""
        self.steps += 1 + len(reference.path) // 4
        if reference.root == "input":
            return self._input_lacks(reference.path)
        if reference.root == "event":
            return self._event_lacks(reference.path, edge, may_be_absent)
        if self._context_supplies(reference.path):
            return None
        known = dict.fromkeys([*self._initial, *sorted(path[0] for path in self._written if len(path) == 1)])
        return f'is not in "context", and no action is sure to write it. The context has: {choices(known)}'

    def _input_lacks(self, path: Path) -> str | None:
        if len(path) > 1:
            return f"goes below a key of the input. Refer to input.{path[0][:60]} as a whole"
        if self._input_keys is not None and path[0] not in self._input_keys:
            return f"is not in the input. Its keys are: {choices(self._input_keys)}"
        return None

    def _event_lacks(self, path: Path, edge: Edge | None, may_be_absent: bool) -> str | None:
        if edge is None or edge.route in (RouteKind.ALWAYS, RouteKind.AFTER):
            return 'cannot be read here: only on, onDone and onError have an event. Copy it with a "set" there'
        schema = self._schema(path, edge)
        if schema is None:  # the event is undeclared or its schema is faulty, which has its own line
            return None
        present = presence(schema, path)
        if present is None:
            return f"is not a field that this event declares. It has: {choices(schema.get('properties', ()))}"
        if not present and not may_be_absent:
            return 'may be absent. Make it "required", or use it as the whole "from" of a set or an append'
        return None

    def _schema(self, path: Path, edge: Edge) -> dict[str, Any] | None:
        if edge.route is not RouteKind.EVENT:
            return _RESULTS.get(edge.route)
        if path[0] == "type" or (path[0] == "sender" and edge.key not in _OWN_EVENTS):
            return _ENVELOPE
        return self._schemas.get(edge.key)

    def _is_optional(self, source: Reference | None, edge: Edge | None) -> bool:
        if source is None or source.root != "event" or edge is None:
            return False
        schema = self._schema(source.path, edge)
        return schema is not None and presence(schema, source.path) is False

    def _context_supplies(self, wanted: Path) -> bool:
        pending, seen = [wanted], {wanted}
        while pending and self.steps <= _MOST_STEPS:
            path = pending.pop()
            if path in self._written or value_at(self._initial, path) is not ABSENT:
                return True
            for length in range(1, len(path)):
                self.steps += 1
                for source, edge in self._copies.get(path[:length], ()):
                    self.steps += 1
                    copied = Reference(source.root, source.path + path[length:])
                    if source.root != "context":
                        if self.lacks(copied, edge) is None:
                            return True
                        self.steps += 20  # a miss is put into words, which costs more
                    elif copied.path not in seen and len(copied.path) <= CHART_PATH_SEGMENTS:
                        seen.add(copied.path)
                        pending.append(copied.path)
        return False
