"""All that one Machine may do next, whatever its guards, actions and surroundings do.

A move is one microstep, worked out by the same code that runs it. Context is left out, so each guard goes both
ways. Actions are opaque, so an event that a state handles may come whenever the step could take one, with no party
behind it. Timers fire and invocations end in any order. Every real run is therefore a sequence of moves, though
not every sequence is a real run.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from jr2_trio.statechart.chart import ANY_EVENT, Chart, Delay, Invoke, InvokeKind, Node, RouteKind, Transition
from jr2_trio.statechart.configuration import Configuration, Microstep, Passes, initial_plan
from jr2_trio.statechart.parties import PARTIES, seat_of

_MANY = 2


class BudgetSpent(Exception):
    """The search has used up its budget."""


class Budget:
    """Work is counted, not timed, so that one Machine gets one verdict everywhere. A unit is about one state."""

    def __init__(self, units: int) -> None:
        self.left = units

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise BudgetSpent


class MoveCause(Enum):
    START = auto()
    ALWAYS = auto()
    DONE = auto()
    EVENT = auto()
    TIMER = auto()
    RESULT = auto()


class Spot(NamedTuple):
    """Where one Machine is."""

    active: Configuration
    history: frozenset[tuple[Node, tuple[Node, ...]]] = frozenset()
    completed: tuple[Node, ...] = ()
    """The states whose `on_done` is queued in this macrostep. One that is there twice may be there more often."""
    spent: frozenset[Invoke | Delay] = frozenset()
    """What has ended though its state is still active."""

    def running(self) -> Iterator[Invoke]:
        return (
            invoke for state in _in_order(self.active.states) for invoke in state.invokes if invoke not in self.spent
        )


@dataclass(frozen=True, slots=True)
class Move:
    cause: MoveCause
    plan: Microstep | None
    """None when a queued `on_done` takes no transition."""
    to: Spot
    is_guarded: bool = False
    """Some guard was asked, whatever it said."""
    subject: Invoke | Delay | Node | None = None
    event: str = ""
    senders: tuple[Invoke, ...] = ()
    """The Gates and Turns that could have sent the event."""

    @property
    def finishes(self) -> bool:
        return self.plan is not None and self.plan.finishes

    def started(self) -> list[Invoke]:
        entries = self.plan.entries if self.plan else ()
        return [invoke for entry in entries if entry.fresh for invoke in entry.state.invokes]


class Outlook(NamedTuple):
    moves: list[Move]
    may_rest: bool
    """The macrostep may be over, so that other Machines can move."""


class Mover:
    """Works out moves, each once, within one budget."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._outlooks: dict[Spot, Outlook] = {}
        self._configurations: dict[frozenset[Node], Configuration] = {}
        self._caches: dict[Chart, set[object]] = {}

    def first(self, chart: Chart) -> Move:
        self._caches.setdefault(chart, set(chart.cache))
        plan = initial_plan(chart)
        return Move(MoveCause.START, plan, self._after(Spot(plan.after), plan))

    def outlook(self, spot: Spot) -> Outlook:
        if spot not in self._outlooks:
            self._outlooks[spot] = self._work_out(spot)
        return self._outlooks[spot]

    def forget(self) -> None:
        """Leave no chart that has yet to run with the configurations of a search in its cache."""
        for chart, keys in self._caches.items():
            for key in {Configuration, initial_plan} - keys:
                chart.cache.pop(key, None)

    def _work_out(self, spot: Spot) -> Outlook:
        moves, is_stable, is_guarded = [], False, False
        for chosen, asked in self._selections(spot, spot.active.select_eventless):
            if chosen:
                moves.append(self._move(MoveCause.ALWAYS, spot, chosen, asked))
            # The step stops looking for eventless transitions once one has changed nothing.
            is_stable |= not chosen or moves[-1].to.active is spot.active
            is_guarded |= asked
        if is_stable:
            moves += self._on_events(spot, is_guarded)
            moves += self._on_completions(spot, is_guarded) if spot.completed else self._on_endings(spot, is_guarded)
        return Outlook(moves, is_stable and not spot.completed)

    def _selections(
        self, spot: Spot, select: Callable[[Passes], Sequence[Transition]]
    ) -> Iterator[tuple[Sequence[Transition], bool]]:
        """What is selected under each set of answers that the guards can give, and whether any was asked."""
        untried: list[dict[Transition, bool]] = [{}]
        while untried:
            answers = untried.pop()

            def passes(transition: Transition, answers: dict[Transition, bool] = answers) -> bool:
                self.budget.spend(1)
                if transition.guard is not None and transition not in answers:
                    self.budget.spend(len(answers) // 8)
                    untried.append({**answers, transition: False})
                    answers[transition] = True
                return answers.get(transition, True)

            yield select(passes), bool(answers)

    def _on_events(self, spot: Spot, is_guarded: bool) -> Iterator[Move]:
        active = spot.active
        parties = [] if spot.completed else [invoke for invoke in spot.running() if invoke.kind in PARTIES]
        # The wildcard's own name stands for each event that only wildcard routes take.
        for name in dict.fromkeys(name for state in _in_order(active.states) for name in state.on):
            self.budget.spend(_width(active))
            for chosen, asked in self._selections(spot, partial(active.select, name)):
                if chosen:
                    self.budget.spend(len(parties))
                    senders = tuple(party for party in parties if _may_send(active.chart, party, name, chosen))
                    plan = self._plan(spot, chosen)
                    yield Move(MoveCause.EVENT, plan, self._after(spot, plan), is_guarded or asked, None, name, senders)

    def _on_completions(self, spot: Spot, is_guarded: bool) -> Iterator[Move]:
        for state in dict.fromkeys(spot.completed):
            at = spot.completed.index(state)
            fewer = spot._replace(completed=spot.completed[:at] + spot.completed[at + 1 :])
            routes = state.on_done if state in spot.active.states else ()
            for before in (fewer, spot) if state in fewer.completed else (fewer,):
                for transition, asked in _firsts(routes):
                    yield self._move(MoveCause.DONE, before, [transition], is_guarded or asked, state)
                if all(transition.guard for transition in routes):
                    yield Move(MoveCause.DONE, None, before, is_guarded or bool(routes), state)

    def _on_endings(self, spot: Spot, is_guarded: bool) -> Iterator[Move]:
        for state in _in_order(spot.active.states):
            for delay in state.delays:
                for transition, asked in () if delay in spot.spent else _firsts(delay.transitions):
                    yield self._ending(MoveCause.TIMER, spot, transition, is_guarded or asked, delay)
        for invoke in (*spot.running(), *spot.active.chart.spawns):
            for transition, asked in _result_routes(invoke).items():
                yield self._ending(MoveCause.RESULT, spot, transition, is_guarded or asked, invoke)

    def _ending(self, cause: MoveCause, spot: Spot, route: Transition, is_guarded: bool, what: Invoke | Delay) -> Move:
        # Ending twice does no harm without a target, and each thing remembered would double the search.
        if route.targets and what not in spot.active.chart.spawns:
            spot = spot._replace(spent=spot.spent | {what})
        return self._move(cause, spot, [route], is_guarded, what)

    def _move(
        self,
        cause: MoveCause,
        spot: Spot,
        chosen: Sequence[Transition],
        is_guarded: bool,
        subject: Invoke | Delay | Node | None = None,
    ) -> Move:
        plan = self._plan(spot, chosen)
        return Move(cause, plan, self._after(spot, plan), is_guarded, subject)

    def _plan(self, spot: Spot, chosen: Sequence[Transition]) -> Microstep:
        self.budget.spend(20 + len(spot.history) + len(chosen) * len(spot.active.states))
        plan = spot.active.plan(chosen, dict(spot.history))
        self.budget.spend(len(plan.entries) ** 2 // 8)
        return plan

    def _after(self, spot: Spot, plan: Microstep) -> Spot:
        active = self._configurations.get(plan.after.states)
        if active is None:
            self.budget.spend(4 * _width(plan.after))
            active = self._configurations[plan.after.states] = plan.after
        _, history, completed, spent = spot
        if plan.remembered:
            history = frozenset({**dict(history), **plan.remembered}.items())
        for state in (state for entry in plan.entries for state in entry.completes if state.on_done):
            if completed.count(state) < _MANY:
                completed = _in_order((*completed, state))
        if spent:
            spent = spent.difference(*(each for state in plan.exits for each in (state.invokes, state.delays)))
        return Spot(active, history, completed, spent)


@contextmanager
def open_mover(units: int) -> Iterator[Mover]:
    mover = Mover(Budget(units))
    try:
        yield mover
    finally:
        mover.forget()


def _in_order(states: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(states, key=lambda state: state.order))


def _width(active: Configuration) -> int:
    """What it costs to walk a configuration, which looks at inactive children too."""
    return len(active.states) + sum(len(state.children) for state in active.states) // 16


def _firsts(routes: Iterable[Transition]) -> Iterator[tuple[Transition, bool]]:
    """Each route that can be the first to pass, and whether a guard was asked."""
    for position, transition in enumerate(routes):
        yield transition, position > 0 or transition.guard is not None
        if transition.guard is None:
            return


def _result_routes(invoke: Invoke) -> dict[Transition, bool]:
    by_result = (
        [transition for transition in invoke.on_error if transition.route is RouteKind.ERROR],  # a defect
        invoke.on_error,  # a Failure
        [transition for transition in invoke.on_done if transition.route is not RouteKind.OK],  # a bad outcome
        invoke.on_done,
    )
    routes: dict[Transition, bool] = {}
    for transition, asked in (first for candidates in by_result for first in _firsts(candidates)):
        routes.setdefault(transition, asked)
    return routes


def _may_send(chart: Chart, party: Invoke, name: str, chosen: Sequence[Transition]) -> bool:
    seat = seat_of(chart, party)
    if party.kind is InvokeKind.GATE and (party.computes_accepts or party.accepts):
        is_listed = "." not in name if party.accepts is None else name in (*party.accepts, ANY_EVENT)
        return is_listed and all(transition.source in seat.reach for transition in chosen)
    return name in (*seat.names, ANY_EVENT) and all(
        t.source in seat.reach if t.event == ANY_EVENT else (t.source, name) in seat.writings for t in chosen
    )
