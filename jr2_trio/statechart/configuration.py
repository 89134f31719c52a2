"""Which states are active, which transitions an event selects, and what taking them exits and enters.

This is SCXML's algorithm as xstate 5 varies it. All of it but the guards depends on structure alone, so each
`Configuration` is made once per chart and remembers the routes and the plans that it has worked out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from .chart import ANY_EVENT, Action, Chart, Node, NodeKind, Transition

History = Mapping[Node, tuple[Node, ...]]
Passes = Callable[[Transition], object]
_Routes = tuple[tuple[Transition, ...], tuple["_Routes", ...]]
"""One state's candidates for an event, and those of the active states below it."""

_MOST_REMEMBERED = 10_000  # parallel regions multiply, so what is remembered must be bounded


@dataclass(frozen=True, slots=True)
class Entry:
    state: Node
    fresh: bool
    """False when xstate runs the entry actions of a state that it did not exit."""
    completes: tuple[Node, ...]
    """The states that are done once this one is entered."""


@dataclass(frozen=True, slots=True)
class Microstep:
    """One microstep, in the order that it happens."""

    transitions: tuple[Transition, ...]
    exits: tuple[Node, ...]
    actions: tuple[Action, ...]
    entries: tuple[Entry, ...]
    remembered: History
    after: Configuration
    finishes: bool
    """The Machine has reached its end."""
    left: tuple[str, ...]
    entered: tuple[str, ...]
    """The names of its exits and its entries, for a run's history."""


class Configuration:
    """A set of active states. Get one from `of`."""

    __slots__ = ("_eventless", "_plans", "_routes", "chart", "leaves", "states", "value")

    @staticmethod
    def of(chart: Chart, states: Iterable[Node]) -> Configuration:
        known: dict[frozenset[Node], Configuration] = chart.cache.setdefault(Configuration, {})
        key = frozenset(states)
        if key not in known:
            if len(known) >= _MOST_REMEMBERED:
                for forgotten in known.values():
                    forgotten._plans.clear()
                known.clear()
            known[key] = Configuration(chart, key)
        return known[key]

    def __init__(self, chart: Chart, states: frozenset[Node]) -> None:
        self.chart = chart
        self.states = states
        self.leaves = _in_order(state for state in states if not state.children)
        self.value = self._value(chart.root)
        self._routes: dict[str, _Routes | None] = {}
        self._plans: dict[object, Microstep] = {}
        chains = ([t for state in leaf.lineage() for t in state.always] for leaf in self.leaves)
        self._eventless = [chain for chain in chains if chain]

    def _active_below(self, state: Node) -> list[Node]:
        return [child for child in state.children if child in self.states]

    def _value(self, state: Node) -> JsonValue:
        below = self._active_below(state)
        if state.kind is NodeKind.COMPOUND and below and not below[0].children:
            return below[0].key
        return {child.key: self._value(child) for child in below}

    def select(self, event: str, passes: Passes) -> list[Transition]:
        """The deepest passing transition of each region. A state is asked only if none below took it."""
        if event not in self._routes:
            self._routes[event] = self._find_routes(self.chart.root, event)
        routes = self._routes[event]
        return _select(routes, passes) if routes else []

    def _find_routes(self, state: Node, event: str) -> _Routes | None:
        own = state.on.get(event, ()) + state.on.get(ANY_EVENT, ())
        found = (self._find_routes(child, event) for child in self._active_below(state))
        below = tuple(routes for routes in found if routes)
        if not own and len(below) <= 1:
            return below[0] if below else None
        return own, below

    def select_eventless(self, passes: Passes) -> list[Transition]:
        chosen: list[Transition] = []
        for chain in self._eventless:
            for transition in chain:
                if passes(transition):
                    if transition not in chosen:
                        chosen.append(transition)
                    break
        return chosen

    def plan(self, transitions: Sequence[Transition], history: History) -> Microstep:
        key = (*transitions, *history.items()) if history else tuple(transitions)
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _MOST_REMEMBERED:
                self._plans.clear()
            plan = self._plans[key] = self._work_out(transitions, history)
        return plan

    def _work_out(self, enabled: Sequence[Transition], history: History) -> Microstep:
        taken = self._remove_conflicts(enabled, history)
        exits = _in_order({state for leaving in taken.values() for state in leaving})[::-1]
        remembered = {
            marker: self._to_remember(state, marker)
            for state in exits
            for marker in state.children
            if marker.kind is NodeKind.HISTORY
        }
        entering = _EntrySet({**history, **remembered}, self.states.difference(exits))
        for transition in taken:
            # The domain that was exited. xstate works it out again from the new history, and can lose states.
            entering.add_transition(transition, _domain(transition, history))
        return _enter(self.chart, entering, tuple(taken), exits, remembered)

    def _to_remember(self, state: Node, marker: Node) -> tuple[Node, ...]:
        if marker.deep:
            return tuple(leaf for leaf in self.leaves if leaf.within(state))
        return tuple(self._active_below(state))

    def _remove_conflicts(self, enabled: Sequence[Transition], history: History) -> dict[Transition, set[Node]]:
        """Of two transitions that exit one state, the deeper wins, or else the earlier."""
        kept: dict[Transition, set[Node]] = {}
        for transition in enabled:
            exits = self._exit_set(transition, history)
            rivals = [other for other, theirs in kept.items() if exits & theirs]
            if all(transition.source.within(rival.source) for rival in rivals):
                for rival in rivals:
                    del kept[rival]
                kept[transition] = exits
        return kept

    def _exit_set(self, transition: Transition, history: History) -> set[Node]:
        if not transition.targets:
            return set()
        domain = _domain(transition, history)
        return {state for state in self.states if domain is None or state.within(domain)}


def initial_plan(chart: Chart) -> Microstep:
    plan: Microstep | None = chart.cache.get(initial_plan)
    if plan is None:
        entering = _EntrySet({}, frozenset())
        entering.add(chart.root)
        plan = chart.cache[initial_plan] = _enter(chart, entering, (), (), {})
    return plan


def _select(routes: _Routes, passes: Passes) -> list[Transition]:
    own, below = routes
    chosen: list[Transition] = []
    for region in below:
        chosen += _select(region, passes)
    if not chosen:
        for transition in own:
            if passes(transition):
                return [transition]
    return chosen


def _in_order(states: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(states, key=lambda state: state.order))


def _recall(marker: Node, history: History) -> tuple[Node, ...]:
    parent = marker.parent
    assert parent is not None
    return history.get(marker) or marker.default or (parent.initial or parent,)


def _effective_targets(targets: Iterable[Node], history: History) -> list[Node]:
    found: list[Node] = []
    for target in targets:
        is_marker = target.kind is NodeKind.HISTORY
        found += _effective_targets(_recall(target, history), history) if is_marker else [target]
    return found


def _domain(transition: Transition, history: History) -> Node | None:
    """The deepest state that the transition stays inside; None if it re-enters the root."""
    source = transition.source
    targets = _effective_targets(transition.targets, history)
    if not transition.reenter and all(target is source or target.within(source) for target in targets):
        return source
    for ancestor in source.lineage():
        if ancestor is not source and all(target.within(ancestor) for target in targets):
            return ancestor
    return None if transition.reenter else list(source.lineage())[-1]


class _EntrySet:
    def __init__(self, history: History, staying: frozenset[Node]) -> None:
        self.history = history
        self.staying = staying
        self.states: set[Node] = set()
        self._filled: set[Node] = set()

    def add_transition(self, transition: Transition, domain: Node | None) -> None:
        if domain is not None and domain not in self.staying:
            return  # it exits nothing, so it had no conflict with the transition that has taken its state away
        for target in transition.targets:
            if target is domain and target is transition.source:
                self._add_below(target)
            else:
                self.add(target)
        for target in _effective_targets(transition.targets, self.history):
            self._add_between(target, domain)
            if domain is not None:
                self._fill_regions(domain)

    def add(self, state: Node) -> None:
        if state.kind is NodeKind.HISTORY:
            recalled = _recall(state, self.history)
            for target in recalled:
                self.add(target)
            for target in recalled:
                self._add_between(target, state.parent)
        else:
            self.states.add(state)
            self._add_below(state)

    def _add_below(self, state: Node) -> None:
        if state.initial is not None:
            self.add(state.initial)
        self._fill_regions(state)

    def _add_between(self, state: Node, limit: Node | None) -> None:
        for ancestor in state.lineage():
            if ancestor is limit:
                return
            if ancestor is not state:
                self.states.add(ancestor)
                self._fill_regions(ancestor)

    def _fill_regions(self, state: Node) -> None:
        if state.kind is NodeKind.PARALLEL and state not in self._filled:
            self._filled.add(state)
            for region in state.regions():
                if region not in self.staying and not any(entered.within(region) for entered in self.states):
                    self.add(region)


def _enter(
    chart: Chart,
    entering: _EntrySet,
    transitions: tuple[Transition, ...],
    exits: tuple[Node, ...],
    remembered: History,
) -> Microstep:
    active = set(entering.staying)
    entries: list[Entry] = []
    completed: set[Node] = set()
    for state in _in_order(entering.states):
        active.add(state)
        completes = _completions(state, active, completed) if state.kind is NodeKind.FINAL else ()
        completed.update(completes)
        entries.append(Entry(state, state not in entering.staying, completes))
    actions = tuple(action for transition in transitions for action in transition.actions)
    after = Configuration.of(chart, active)
    left = tuple(state.keys for state in exits if state.keys)
    entered = tuple(entry.state.keys for entry in entries if entry.state.keys)
    finishes = chart.root in completed
    return Microstep(transitions, exits, actions, tuple(entries), remembered, after, finishes, left, entered)


def _completions(final: Node, active: set[Node], completed: set[Node]) -> tuple[Node, ...]:
    done: list[Node] = []
    state = final.parent
    if state is not None and state.kind is NodeKind.COMPOUND:
        done.append(state)
        state = state.parent
    while state and state.kind is NodeKind.PARALLEL and state not in completed and _is_done(state, active):
        done.append(state)
        state = state.parent
    return tuple(done)


def _is_done(state: Node, active: set[Node]) -> bool:
    if state.kind is NodeKind.COMPOUND:
        return any(child.kind is NodeKind.FINAL and child in active for child in state.children)
    if state.kind is NodeKind.PARALLEL:
        return all(_is_done(region, active) for region in state.regions())
    return state.kind is NodeKind.FINAL
