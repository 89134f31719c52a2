"""Who may send what: the seats of Agents and Gates, and the dry runs that decide what they can do now.

A *writing* is one state's transitions for one event name. A party reaches the writings on its own state,
above it, and below it as far as the next party. It owns those of them that the event's audience gives it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NoReturn

from .chart import ANY_EVENT, Chart, EventSender, Invoke, InvokeKind, Node, Transition
from .macrostep import Macrostep, Shared
from .scope import STEPPING
from .signals import Deliver, Moment, Path
from .snapshot import Actor, After, LiveInvoke
from .step import gate_id

PARTIES = (InvokeKind.GATE, InvokeKind.TURN)


@dataclass(frozen=True, slots=True)
class Seat:
    reach: frozenset[Node]
    writings: frozenset[tuple[Node, str]]
    """Those that the party owns."""
    names: tuple[str, ...]
    """In the vocabulary's order."""


def has_party(state: Node) -> bool:
    return any(invoke.kind in PARTIES for invoke in state.invokes)


def seat_of(chart: Chart, party: Invoke) -> Seat:
    seat: Seat | None = chart.cache.get(party)
    if seat is None:
        reach = frozenset((*party.state.lineage(), *_modes(party.state)))
        writings = frozenset((state, name) for state in reach for name in state.on if _owns(chart, party, state, name))
        owned = {name for _, name in writings}
        seat = chart.cache[party] = Seat(reach, writings, tuple(name for name in chart.events if name in owned))
    return seat


def menu_of(chart: Chart, agent: str) -> tuple[str, ...]:
    """Every pick that any state of this Machine offers the Agent."""
    turns = [invoke for invoke in chart.invokes() if invoke.kind is InvokeKind.TURN and invoke.src == agent]
    offered = {name for turn in turns for name in seat_of(chart, turn).names}
    return tuple(name for name in chart.events if name in offered)


def _modes(state: Node) -> Iterator[Node]:
    for child in state.children:
        if not has_party(child):
            yield child
            yield from _modes(child)


def _owns(chart: Chart, party: Invoke, state: Node, name: str) -> bool:
    if name == ANY_EVENT or "." in name:
        return False
    audience = chart.events[name].audience
    if audience is not None:
        return audience in ("any", "external" if party.kind is InvokeKind.GATE else "agent")
    return next(filter(has_party, state.lineage()), party.state) is party.state


@dataclass(slots=True)
class Party:
    """An open Gate or a live Turn."""

    path: Path
    actor: Actor
    invocation: LiveInvoke

    @property
    def sender(self) -> EventSender:
        invoke = self.invocation.invoke
        return EventSender("gate", invoke.id) if invoke.kind is InvokeKind.GATE else EventSender("agent", invoke.src)

    @property
    def gate(self) -> str:
        return gate_id(self.path, self.invocation.invoke, self.invocation.input)

    @property
    def names(self) -> Sequence[str]:
        """What it may send."""
        return self._listed() or seat_of(self.actor.chart, self.invocation.invoke).names

    def _listed(self) -> Sequence[str] | None:
        is_gate = self.invocation.invoke.kind is InvokeKind.GATE
        return (self.invocation.input or {}).get("accepts") if is_gate else None

    def event(
        self, name: str, data: Mapping[str, Any], caller: str | None = None, groups: Sequence[str] = ()
    ) -> Deliver:
        """This party's event. Raises `ValueError` if the payload does not fit."""
        sender = self.sender if caller is None else replace(self.sender, caller=caller, groups=tuple(groups))
        return Deliver(self.path, name, data, sender, self.actor.chart.events[name].parse(data, sender))

    def would_move(self, event: Deliver, moment: Moment) -> bool:
        """Whether the event selects only writings of this party, and one that does something.

        A guard that raises counts as true: for a real event, the step that follows reports the defect.
        """
        dry_run = Macrostep(Shared(moment, 0, []), self.path, self.actor)
        dry_run.payload = event.payload

        def passes(transition: Transition) -> object:
            try:
                return dry_run.passes(transition)
            except (Exception, SystemExit):
                return True

        token = STEPPING.set(dry_run)
        try:
            chosen = self.actor.active.select(event.name, passes)
        finally:
            STEPPING.reset(token)
        return any(t.targets or t.actions for t in chosen) and all(self._may_take(t, event.name) for t in chosen)

    def _may_take(self, transition: Transition, name: str) -> bool:
        seat = seat_of(self.actor.chart, self.invocation.invoke)
        if transition.event == ANY_EVENT or self._listed():
            return transition.source in seat.reach
        return (transition.source, name) in seat.writings

    def movable(self, moment: Moment) -> list[str]:
        """The names that would move something now, whatever the payload."""
        sender, events = self.sender, self.actor.chart.events
        blind = (Deliver(self.path, name, {}, sender, _Blind(events[name].source, sender)) for name in self.names)
        return [event.name for event in blind if self.would_move(event, moment)]

    def at_rest(self) -> bool:
        """Whether nothing below this party's state is running, or is about to move by itself."""
        actor, state = self.actor, self.invocation.invoke.state
        if not state.children:
            return True
        invokes = [running.invoke for running in actor.invocations.values()]
        invokes += [child.invoke for child in actor.children.values() if child.invoke is not None]
        if any(invoke.state.within(state) for invoke in invokes):
            return False
        for timer in actor.timers.values():
            what = timer.what
            if isinstance(what, After):
                routes: Sequence[Transition] = what.delay.transitions
            else:
                routes = [] if what.to else actor.active.select(what.name, lambda transition: True)
            if any(target.within(state) and target is not t.source for t in routes for target in t.targets):
                return False
        return True


def parties(root: Actor, kind: InvokeKind) -> Iterator[Party]:
    for path, actor in root.walk():
        for invocation in actor.invocations.values():
            if invocation.invoke.kind is kind:
                yield Party(path, actor, invocation)


class _Blind:
    """An event whose sender and class are known, and whose payload and Caller are not: reading those raises."""

    def __init__(self, kind: object, sender: EventSender) -> None:
        self.sender = SimpleNamespace(party=sender.party, id=sender.id) if sender.party == "gate" else sender
        self._kind = kind if isinstance(kind, type) else _Blind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __eq__(self, other: object) -> NoReturn:
        raise LookupError("a dry run has no payload")
