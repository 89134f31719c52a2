"""A Chart that fits the grammar, laid out flat: its states, transitions, invokes, guards and actions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jr2_trio.statechart.chart import InvokeKind, NodeKind, RouteKind

from .lent import TURN_INPUTS, Lent
from .payloads import payload_schema_faults
from .text import ReportLine, Where, choices, shown

Text = Mapping[str, Any]


@dataclass(eq=False, slots=True)
class StateOutline:
    where: Where
    text: Text
    key: str
    parent: StateOutline | None
    children: dict[str, StateOutline] = field(default_factory=dict)
    kind: NodeKind = field(init=False)
    lineage: list[StateOutline] = field(init=False, repr=False)
    """This state, then its ancestors, nearest first."""

    def __post_init__(self) -> None:
        self.kind = _kind(self.text, is_root=self.parent is None)
        self.lineage = [self, *(self.parent.lineage if self.parent else ())]

    @property
    def keys(self) -> str:
        return ".".join(map(str, self.where[1::2]))

    def family(self) -> Iterator[StateOutline]:
        """This state and all below it, in document order."""
        yield self
        for child in self.children.values():
            yield from child.family()

    def beside(self, other: StateOutline) -> bool:
        """Whether the two are in different regions of one parallel state."""
        for common in self.lineage:
            if common in other.lineage:
                break
        return common.kind is NodeKind.PARALLEL and common is not self and common is not other


@dataclass(eq=False, slots=True)
class InvokeOutline:
    """An invoke. `lent` is None if its `src` names nothing."""

    where: Where
    text: Text
    state: StateOutline
    id: str
    lent: Lent | None

    def runs(self, kind: InvokeKind) -> bool:
        return self.lent is not None and self.lent.kind is kind


@dataclass(eq=False, slots=True)
class Edge:
    """A transition. `key` is its event or its delay, and `call` the invoke whose result it routes."""

    where: Where
    text: Text
    state: StateOutline
    route: RouteKind
    key: str = ""
    call: InvokeOutline | None = None

    def targets(self) -> list[tuple[Where, str]]:
        return each((*self.where, "target"), self.text["target"]) if "target" in self.text else []


@dataclass(frozen=True, slots=True)
class Use:
    """One guard or action, in its object form. `edge` is None in `entry` and `exit`."""

    where: Where
    text: Text
    edge: Edge | None


class Outline:
    def __init__(self, text: Text, lent: Mapping[str, Lent]) -> None:
        self.text = text
        self.lent = lent
        own = Lent(InvokeKind.TURN, TURN_INPUTS)
        self.slots = {**dict.fromkeys(text.get("agents", ()), own), **lent}
        self.root = _state((), text, "", None)
        self.states = list(self.root.family())
        self.calls = [call for state in self.states for call in self._calls(state)]
        self.edges = [edge for state in self.states for edge in _edges(state)]
        for call in self.calls:
            for key, route in (("onDone", RouteKind.OUTCOME), ("onError", RouteKind.ERROR)):
                self.edges += _written((*call.where, key), call.text.get(key, []), call.state, route, call=call)
        self.guards = [
            guard
            for edge in self.edges
            if "guard" in edge.text
            for guard in _named_guards((*edge.where, "guard"), edge.text["guard"], edge)
        ]
        self.actions = [
            *(use for state in self.states for key in ("entry", "exit") for use in _actions(state, key)),
            *(use for edge in self.edges for use in _actions(edge, "actions")),
        ]

    @cached_property
    def payload_faults(self) -> dict[str, list[ReportLine]]:
        """For each declared event, what is wrong with its schema."""
        events = self.text.get("events", {})
        return {name: list(payload_schema_faults(events[name]["input"], ("events", name, "input"))) for name in events}

    def target(self, source: StateOutline, target: str) -> StateOutline | str:
        """The state that a target names, or why it names none."""
        first, *keys = target.split(".")
        if first.startswith("#"):
            if first[1:] != self.text.get("id") or not keys:
                return f'{shown(target)} must be "#", the Chart\'s "id", and then the keys that lead to a state'
            state = self.root
        elif first or not keys:
            state, keys = source.parent or source, [first, *keys]
        else:
            state = source
        for key in keys:
            if key not in state.children:
                among = f'in "{state.keys}"' if state.keys else "at the top level"
                return f"{shown(target)} is not a state. The states {among} are: {choices(state.children)}"
            state = state.children[key]
        return state

    def targets(self, edge: Edge) -> list[StateOutline]:
        """Those of its targets that name a state."""
        found = (self.target(edge.state, target) for _, target in edge.targets())
        return [state for state in found if isinstance(state, StateOutline)]

    def _calls(self, state: StateOutline) -> Iterator[InvokeOutline]:
        invokes = each((*state.where, "invoke"), state.text.get("invoke", []))
        unnamed = Counter(text["src"] for _, text in invokes if "id" not in text)
        seen: Counter[str] = Counter()
        for where, text in invokes:
            src = text["src"]
            id = state.keys if src == "gate" else f"{state.keys}.{src}"
            if unnamed[src] > 1 and "id" not in text:
                id = f"{id}.{seen[src]}"
                seen[src] += 1
            yield InvokeOutline(where, text, state, text.get("id", id), self.slots.get(src))


def each(where: Where, written: Any) -> list[tuple[Where, Any]]:
    """The items of something that is written as one or as a list."""
    if isinstance(written, list):
        return [((*where, index), item) for index, item in enumerate(written)]
    return [(where, written)]


def _kind(text: Text, *, is_root: bool) -> NodeKind:
    if "type" in text:
        return NodeKind(text["type"])
    if "history" in text:
        return NodeKind.HISTORY
    return NodeKind.COMPOUND if text.get("states") or is_root else NodeKind.ATOMIC


def _state(where: Where, text: Text, key: str, parent: StateOutline | None) -> StateOutline:
    state = StateOutline(where, text, key, parent)
    for child, child_text in text.get("states", {}).items():
        state.children[child] = _state((*where, "states", child), child_text, child, state)
    return state


def _edges(state: StateOutline) -> Iterator[Edge]:
    for key, route in (("on", RouteKind.EVENT), ("after", RouteKind.AFTER)):
        for trigger, written in state.text.get(key, {}).items():
            yield from _written((*state.where, key, trigger), written, state, route, trigger)
    yield from _written((*state.where, "always"), state.text.get("always", []), state, RouteKind.ALWAYS)


def _written(
    where: Where, written: Any, state: StateOutline, route: RouteKind, key: str = "", call: InvokeOutline | None = None
) -> list[Edge]:
    return [
        Edge(at, {"target": text} if isinstance(text, str) else text, state, route, key, call)
        for at, text in each(where, written)
    ]


def _named_guards(where: Where, guard: Any, edge: Edge) -> Iterator[Use]:
    if isinstance(guard, str) or "type" in guard:
        yield Use(where, {"type": guard} if isinstance(guard, str) else guard, edge)
        return
    for operator, operands in guard.items():
        for at, operand in each((*where, operator), operands):
            yield from _named_guards(at, operand, edge)


def _actions(holder: StateOutline | Edge, key: str) -> list[Use]:
    edge = holder if isinstance(holder, Edge) else None
    return [Use(where, text, edge) for where, text in each((*holder.where, key), holder.text.get(key, []))]
