"""The whole state of a run between two steps.

A snapshot is a persistent tree: a step copies the Machines that it touches and shares the rest, so nothing
reachable from a snapshot ever changes, and rolling back is keeping the old one. Every child Machine,
invocation and timer has a serial number that its run never uses again.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .chart import Chart, Delay, Invoke, Node, Rule, Spent
from .configuration import Configuration, History
from .signals import Path

_NOTHING = Spent()


@dataclass(slots=True)
class LiveInvoke:
    """A running Gate, Turn, Effect or service."""

    serial: int
    invoke: Invoke
    input: Any
    opened_at: float | None = None
    """The wall time at which a Gate opened, unless it was saved by a release that did not keep that."""


@dataclass(slots=True)
class After:
    """A state's own timer."""

    state: Node
    delay: Delay


@dataclass(slots=True)
class Delayed:
    """An event to send later: to the Machine itself, or to its child `to`."""

    name: str
    data: Mapping[str, Any]
    to: str | None
    id: str | None


@dataclass(slots=True)
class Timer:
    serial: int
    deadline: float
    seconds: float
    what: After | Delayed


@dataclass(slots=True, eq=False)
class Actor:
    """One live Machine."""

    chart: Chart
    serial: int
    invoke: Invoke | None
    """How its parent runs it; None for the root."""
    active: Configuration
    history: History
    context: bytes
    invocations: Mapping[int, LiveInvoke]
    timers: Mapping[int, Timer]
    children: dict[str, Actor]
    binding: str | None = None
    """The text of the Chart that it runs, if it is an Open body."""
    spent: Spent = _NOTHING
    approved: frozenset[Rule] = frozenset()
    """Those of its rules for which an approval stands."""

    def copy(self) -> Actor:
        return Actor(
            self.chart,
            self.serial,
            self.invoke,
            self.active,
            self.history,
            self.context,
            self.invocations,
            self.timers,
            self.children,
            self.binding,
            self.spent,
            self.approved,
        )

    def find(self, path: Path) -> Actor | None:
        actor = self
        for child_id in path:
            if child_id not in actor.children:
                return None
            actor = actor.children[child_id]
        return actor

    def walk(self, path: Path = ()) -> Iterator[tuple[Path, Actor]]:
        """This Machine and all below it, parents first."""
        yield path, self
        for child_id, child in self.children.items():
            yield from child.walk((*path, child_id))


@dataclass(slots=True)
class Snapshot:
    root: Actor
    serial: int
    """The last serial number given out."""
