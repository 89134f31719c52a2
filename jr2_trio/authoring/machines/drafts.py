"""What the author has written so far, as plain data. `State` fills it in, and `compiled` reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from jr2_trio.authoring.origins import caller, refusal
from jr2_trio.statechart.chart import GatePolicy, InvokeKind, NodeKind, RouteKind

from .events import Event

PAYLOADS = {
    RouteKind.EVENT: ("event",),
    RouteKind.OK: ("value",),
    RouteKind.OUTCOME: ("outcome",),
    RouteKind.FAILURE: ("failure",),
    RouteKind.ERROR: ("error",),
}
"""What guards and actions receive after the context, on the routes where they receive more."""


@dataclass(eq=False)
class RouteDraft:
    route: RouteKind
    targets: tuple[StateDraft, ...]
    when: Callable[..., object] | None
    actions: list[Callable[..., object]]
    reenter: bool | None
    description: str | None
    event: type[Event] = Event
    delay: float | Callable[[Any], object] = 0
    origin: str = field(default_factory=caller)


@dataclass(eq=False)
class InvokeDraft:
    kind: InvokeKind
    src: str
    slot: Any = None
    id: str | None = None
    input: Any = None
    """For an Effect or a child: a value, `f(context)` or a `FromEvent`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """For a Gate, a Turn or a Failure: each a value or `f(context)`, under its name in the saved input."""
    routes: list[RouteDraft] = field(default_factory=list)
    policy: GatePolicy = field(default_factory=GatePolicy)
    looks_every: float | None = None
    """Set for the Effect of a Look, which comes straight after its Gate."""
    origin: str = field(default_factory=caller)


@dataclass(eq=False)
class StateDraft:
    key: str
    kind: NodeKind
    """ATOMIC stands for COMPOUND too, until the children are known."""
    parent: StateDraft | None = None
    children: dict[str, StateDraft] = field(default_factory=dict)
    initial: bool = False
    is_failure: bool = False
    deep: bool = False
    default: tuple[StateDraft, ...] = ()
    output: Any = None
    entry: list[Callable[..., object]] = field(default_factory=list)
    exit: list[Callable[..., object]] = field(default_factory=list)
    routes: list[RouteDraft] = field(default_factory=list)
    invokes: list[InvokeDraft] = field(default_factory=list)
    description: str | None = None
    tags: tuple[str, ...] = ()
    was: tuple[str, ...] = ()
    frozen: bool = False
    origin: str = field(default_factory=caller)

    @property
    def keys(self) -> str:
        if self.parent is None:
            return ""
        return f"{above}.{self.key}" if (above := self.parent.keys) else self.key

    def walk(self) -> Iterator[StateDraft]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def check_unfrozen(self) -> None:
        if self.frozen:
            raise refusal(
                f'"{self.key}" belongs to a Machine that is already in use, so it cannot change. '
                "Finish writing a Machine before you register, simulate or customize it."
            )
