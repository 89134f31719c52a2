"""Joining Open bodies to the door. A compiled Machine can run Charts once `attach` has seen it."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from pydantic import JsonValue

from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.wrappers.open_body import CHART_FORMAT, OpenBody
from jr2_trio.statechart.chart import Chart, EventType, Invoke, InvokeKind, Node, NodeKind

from .briefing import briefing
from .data import DataCodec, refuse
from .door import ChartRefusal, admit, readmit, source_of
from .grammar import grammar
from .lent import lent_slots
from .references import mentioned_input_keys
from .text import shown
from .validation import Schema

_CHARTS_KEPT = 32
_NOT_INPUT = ("chart", "endpoint", "sandbox")


class BodyBinder:
    """The step's way to an Open body's Charts. Runs of one text share one compiled chart."""

    def __init__(self, body: OpenBody) -> None:
        self.text_of: Callable[[str], Any] = lambda name: None
        """The text of a named Chart, or None. Whoever keeps named Charts replaces this."""
        self.wrapper: str | None = None
        """The Workflow whose own body this is, under which a short name is looked up."""
        self.body = body
        body.frozen = True
        self._admitted: dict[str, Chart] = {}
        """The latest, by source. It is replaced and never changed, since a publish admits in a thread."""
        self._readmitted = lru_cache(_CHARTS_KEPT)(lambda text: readmit(json.loads(text), body))

    def admit(self, text: object, input_keys: Collection[str] | None = None) -> Chart:
        """The door, which a text that it lately admitted passes at once. Raises `ChartRefusal`."""
        source = source_of(text)
        chart = self._admitted.get(source)
        if chart is None or (input_keys is not None and not mentioned_input_keys(source) <= set(input_keys)):
            chart = admit(json.loads(source), self.body, input_keys)  # a copy, which no caller can change
            self._admitted = dict([*self._admitted.items(), (source, chart)][-_CHARTS_KEPT:])
        return chart

    def bind(self, input: Any) -> tuple[str, JsonValue]:
        text, rest = input["chart"], {key: value for key, value in input.items() if key not in _NOT_INPUT}
        if (name := chart_name(text)) is not None:
            text = self.text_of(name if "/" in name or self.wrapper is None else f"{self.wrapper}/{name}")
            if text is None:
                refuse(f"(chart): no Chart that can run is named {shown(name)}")
        try:
            return self.admit(text, rest.keys()).source, rest
        except ChartRefusal as refusal:
            refuse(*refusal.report)

    def chart(self, text: str) -> Chart:
        try:
            return self._admitted.get(text) or self._readmitted(text)
        except ChartRefusal as refusal:
            raise ValueError("; ".join(refusal.report)) from None


def attach(root: Chart) -> None:
    """Give each Open body at or below this chart its binder, and each pick of a Chart its grammar."""
    charts = [root]
    for chart in charts:
        invokes = [invoke for invoke in body_invokes(chart) if invoke.binder is None]
        binders = {invoke.slot: BodyBinder(invoke.slot) for invoke in invokes}
        for invoke in invokes:
            invoke.binder, invoke.machine = binders[invoke.slot], _lent_parts(invoke.slot)
        if invokes:
            chart.events = {name: _narrowed(event, invokes[0].slot) for name, event in chart.events.items()}
        below = dict.fromkeys(invoke.machine for invoke in chart.invokes())
        charts.extend(child for child in below if child is not None and child not in charts)


def body_invokes(chart: Chart) -> Iterator[Invoke]:
    return (invoke for invoke in chart.invokes() if isinstance(invoke.slot, OpenBody))


def binder_of(invoke: Invoke) -> BodyBinder:
    assert isinstance(invoke.binder, BodyBinder), "attach() has not seen this Machine"
    return invoke.binder


def chart_name(text: object) -> str | None:
    """The name, if this is `{"name": ...}` and not a Chart itself."""
    match text:
        case {"name": str(name), **others} if not others:
            return name
    return None


def chart_fields(schema: Mapping[str, Any]) -> list[str]:
    """The fields of an object's schema that are typed `ChartText`, or optionally so."""
    return [
        name
        for name, field in schema.get("properties", {}).items()
        if any(form.get("format") == CHART_FORMAT for form in field.get("anyOf", [field]))
    ]


def _lent_parts(body: OpenBody) -> Chart:
    """One state for each lent part. It never runs: it lets checks and diagrams see what a Chart may reach."""
    root = Node(body.name, NodeKind.ATOMIC, origin=body.origin)
    for name, lent in lent_slots(body).items():
        if lent.part is not None:
            state = Node(name, NodeKind.ATOMIC, root, origin=body.origin)
            machine = compiled(lent.part) if lent.kind is InvokeKind.MACHINE else None
            state.invokes = (Invoke(state, name, name, lent.kind, lent.part, machine=machine, origin=body.origin),)
            root.children.append(state)
    if root.children:
        root.kind, root.initial = NodeKind.COMPOUND, root.children[0]
    return Chart(body.name, root, DataCodec(b"{}"), source=body, rules=body.rules)


def _narrowed(event: EventType, body: OpenBody) -> EventType:
    own = event.schema()
    if not (fields := chart_fields(own)):
        return event

    @cache
    def schema() -> Schema:
        chart = grammar(body)
        definitions = own.get("$defs", {}) | chart.pop("$defs")  # references resolve from the root
        return {**own, "properties": own["properties"] | dict.fromkeys(fields, chart), "$defs": definitions}

    return replace(event, schema=schema, briefing=briefing(body))
