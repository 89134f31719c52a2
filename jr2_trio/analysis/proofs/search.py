"""The search for a path that breaks one rule, breadth first, over a Machine and the Machines below it.

A position is a tree of spots, and whether an approval stands. Since any event may come at any time, Machines
affect each other only by starting, ending, and what they do to the approval. Three reductions keep it finite, and
each can only add paths:

- A child that can neither start the slot nor give the approval is not followed. It may end at any time, and if it
  has an Agent it counts as a Turn for as long as it runs.
- Of the children spawned from one declaration, one is followed: whichever breaks the rule first. The others may
  at any time take a Turn or use up the approval.
- An Open body may do anything with what it is lent, short of breaking a rule of its own.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart, Invoke, InvokeKind, RouteKind, Rule
from jr2_trio.statechart.step import MOST_DEPTH

from .moves import Move, MoveCause, Mover, Spot


class ChildPhase(Enum):
    """Where a followed child is, when it has no spot."""

    STARTING = auto()
    DONE = auto()
    # The Chart of an Open body:
    IDLE = auto()
    IN_TURN = auto()
    APPROVED = auto()


class Deed(Enum):
    """What a child does that is not a move of a known chart."""

    SPAWNED = auto()
    BEGINS = auto()
    TAKES_TURN = auto()
    ENDS_TURN = auto()
    IS_APPROVED = auto()
    STARTS_SLOT = auto()
    SIBLING_STARTS_SLOT = auto()


class LiveMachine(NamedTuple):
    spot: Spot
    children: tuple[tuple[Invoke, LiveMachine | ChildPhase], ...] = ()
    spawned_turn: Invoke | None = None
    """The declaration of spawned children that have begun to take Turns."""


@dataclass(frozen=True, slots=True)
class Happening:
    chart: Chart
    what: Move | Deed
    by: Invoke | None = None
    """The party that sent a move's event, or the child that does a deed."""
    approves: bool = False
    starts: tuple[Invoke, ...] = ()
    """Each start of the slot, or of a Turn that has it as a tool."""


class Position(NamedTuple):
    tree: LiveMachine | ChildPhase
    is_approved: bool


@dataclass(frozen=True, slots=True)
class Breach:
    path: list[Happening]
    start: Invoke
    turn: Invoke | None
    """The first Turn since the last approval, or the child that has it."""


_Options = Iterator[tuple[Happening, "LiveMachine | ChildPhase"]]


def has_turns(invoke: Invoke) -> bool:
    below = [
        invoke,
        *(each for chart in (invoke.machine.family() if invoke.machine else ()) for each in chart.invokes()),
    ]
    return any(each.kind is InvokeKind.TURN or (isinstance(each.slot, OpenBody) and each.slot.models) for each in below)


def can_start(chart: Chart, rule: Rule) -> bool:
    return any(rule.covers(i) or rule.is_tool_of(i) for member in chart.family() for i in member.invokes())


class Search:
    def __init__(self, chart: Chart, rule: Rule, mover: Mover) -> None:
        self._chart, self._rule, self._mover = chart, rule, mover
        self._came_from: dict[Position, tuple[Position, Happening] | None] = {
            Position(ChildPhase.STARTING, False): None
        }
        self.slot_starts = False
        self._has_turns = cache(has_turns)
        self._can_start = cache(lambda invoke: invoke.machine is not None and can_start(invoke.machine, rule))
        self._is_followed = cache(self._matters)
        self._own_turns = cache(self._unfollowed_turns)
        self._happenings = cache(self._happenings_at)

    @property
    def positions(self) -> int:
        return len(self._came_from)

    def run(self) -> Breach | None:
        """The shortest breach. Raises `TooLarge`."""
        waiting = deque(self._came_from)
        while waiting:
            position = waiting.popleft()
            for happening, tree in self._options(self._chart, position.tree, 0):
                self._mover.budget.spend(6)
                is_approved = happening.approves or (
                    position.is_approved and happening.what is not Deed.SIBLING_STARTS_SLOT
                )
                for start in happening.starts:
                    self.slot_starts = True
                    if not is_approved or self._rule.is_tool_of(start) or self._other_turns(tree, start):
                        return self._breach(position, happening, tree, start)
                    is_approved = False
                # A Turn that is left before its step ends never starts.
                is_approved = is_approved and not (self._turns(tree) and self._may_rest(tree))
                if (following := Position(tree, is_approved)) not in self._came_from:
                    self._came_from[following] = (position, happening)
                    waiting.append(following)
        return None

    def _breach(self, position: Position, last: Happening, tree: LiveMachine | ChildPhase, start: Invoke) -> Breach:
        path, turns = [last], self._other_turns(tree, start)
        is_since_approval = not last.approves
        while (step := self._came_from[position]) is not None:
            if is_since_approval:
                turns = self._other_turns(position.tree, start) or turns
            position, happening = step
            path.append(happening)
            is_since_approval &= not happening.approves
        return Breach(path[::-1], start, next(iter(turns), None))

    # What may happen next

    def _options(self, chart: Chart, tree: LiveMachine | ChildPhase, depth: int) -> _Options:
        if tree is ChildPhase.STARTING:
            first = self._mover.first(chart)
            yield self._happening(chart, first), self._moved(LiveMachine(first.to), first, depth)
        elif isinstance(tree, LiveMachine):
            for happening, move in self._happenings(tree.spot):
                if move.cause is not MoveCause.RESULT or self._may_end(tree, move):
                    yield happening, self._moved(tree, move, depth)
            if self._mover.outlook(tree.spot).may_rest:
                yield from self._options_of_children(chart, tree, depth)
                yield from self._options_of_spawns(chart, tree, depth)

    def _happenings_at(self, spot: Spot) -> list[tuple[Happening, Move]]:
        # The step refuses the rule's event unless a party sends it.
        moves = [move for move in self._mover.outlook(spot).moves if move.senders or move.event != self._rule.event]
        return [(self._happening(spot.active.chart, move), move) for move in moves]

    def _happening(self, chart: Chart, move: Move) -> Happening:
        rule = self._rule
        # If an Agent could have sent it too, that is the worse case.
        sender = min(move.senders, key=lambda party: party.kind is InvokeKind.GATE, default=None)
        approves = move.event == rule.event and sender is not None and sender.kind is InvokeKind.GATE
        own = (invoke for invoke in move.started() if invoke.kind is not InvokeKind.MACHINE)
        return Happening(chart, move, sender, approves, tuple(i for i in own if rule.covers(i) or rule.is_tool_of(i)))

    def _moved(self, tree: LiveMachine, move: Move, depth: int) -> LiveMachine | ChildPhase:
        if move.finishes:
            return ChildPhase.DONE
        exits, spawns = move.plan.exits if move.plan else (), move.to.active.chart.spawns
        children = [
            (invoke, child)
            for invoke, child in tree.children
            if invoke in spawns or (invoke.state not in exits and invoke is not move.subject)
        ]
        if depth < MOST_DEPTH:
            children += [(invoke, ChildPhase.STARTING) for invoke in move.started() if self._is_followed(invoke)]
        self._mover.budget.spend(len(children))
        return LiveMachine(move.to, tuple(sorted(children, key=_by_state)), tree.spawned_turn)

    def _may_end(self, tree: LiveMachine, move: Move) -> bool:
        """Whether the invocation is far enough along for this route of its result."""
        invoke = move.subject
        assert isinstance(invoke, Invoke)
        assert move.plan is not None
        if invoke in move.to.active.chart.spawns or isinstance(invoke.slot, OpenBody) or not self._is_followed(invoke):
            return True
        child, route = dict(tree.children).get(invoke), move.plan.transitions[0].route
        return route is RouteKind.ERROR or (
            self._may_fail(child) if route is RouteKind.FAILURE else child is ChildPhase.DONE
        )

    def _may_fail(self, tree: LiveMachine | ChildPhase | None) -> bool:
        if not isinstance(tree, LiveMachine):
            return tree not in (None, ChildPhase.STARTING, ChildPhase.DONE)
        chart = tree.spot.active.chart
        unfollowed = [*chart.spawns, *(invoke for invoke in tree.spot.running() if not self._is_followed(invoke))]
        return any(invoke.kind in (InvokeKind.FAIL, InvokeKind.MACHINE) for invoke in unfollowed) or any(
            self._may_fail(child) for _, child in tree.children
        )

    def _options_of_children(self, chart: Chart, tree: LiveMachine, depth: int) -> _Options:
        for at, (invoke, child) in enumerate(tree.children):
            if isinstance(invoke.slot, OpenBody):
                options = self._options_of_body(chart, invoke, child)
            else:
                assert invoke.machine is not None
                options = self._options(invoke.machine, child, depth + 1)
            for happening, moved in options:
                self._mover.budget.spend(2 + len(tree.children) + depth)
                yield (
                    happening,
                    tree._replace(children=(*tree.children[:at], (invoke, moved), *tree.children[at + 1 :])),
                )

    def _options_of_body(self, chart: Chart, body: Invoke, phase: LiveMachine | ChildPhase) -> _Options:
        if phase is ChildPhase.STARTING:
            yield Happening(chart, Deed.BEGINS, body, starts=(body,) * self._rule.covers(body)), ChildPhase.IDLE
            return
        if self._has_turns(body):
            yield Happening(chart, Deed.TAKES_TURN, body), ChildPhase.IN_TURN
        if phase is ChildPhase.IN_TURN:
            yield Happening(chart, Deed.ENDS_TURN, body), ChildPhase.IDLE
        if self._can_start(body):
            is_bound = self._rule in body.slot.rules
            if is_bound:
                yield Happening(chart, Deed.IS_APPROVED, body, approves=True), ChildPhase.APPROVED
            if phase is ChildPhase.APPROVED or not is_bound:
                yield Happening(chart, Deed.STARTS_SLOT, body, starts=(body,)), ChildPhase.IDLE

    def _options_of_spawns(self, chart: Chart, tree: LiveMachine, depth: int) -> _Options:
        for invoke in chart.spawns if depth < MOST_DEPTH else ():
            if tree.spawned_turn is None and self._has_turns(invoke):
                yield Happening(chart, Deed.TAKES_TURN, invoke), tree._replace(spawned_turn=invoke)
            if not self._can_start(invoke):
                continue
            if invoke not in dict(tree.children):
                children = tuple(sorted((*tree.children, (invoke, ChildPhase.STARTING)), key=_by_state))
                yield Happening(chart, Deed.SPAWNED, invoke), tree._replace(children=children)
            yield Happening(chart, Deed.SIBLING_STARTS_SLOT, invoke), tree

    # What a tree is doing

    def _matters(self, invoke: Invoke) -> bool:
        if invoke.machine is None:
            return False
        if isinstance(invoke.slot, OpenBody):
            return self._rule.covers(invoke) or self._can_start(invoke)
        return self._can_start(invoke) or any(self._rule.event in chart.events for chart in invoke.machine.family())

    def _unfollowed_turns(self, spot: Spot) -> list[Invoke]:
        return [invoke for invoke in spot.running() if not self._is_followed(invoke) and self._has_turns(invoke)]

    def _turns(self, tree: LiveMachine | ChildPhase) -> list[Invoke]:
        """Each live Turn, or the child that stands for some."""
        if not isinstance(tree, LiveMachine):
            return []
        turns = [*self._own_turns(tree.spot), *filter(None, [tree.spawned_turn])]
        for invoke, child in tree.children:
            turns += [invoke] if child is ChildPhase.IN_TURN else self._turns(child)
        return turns

    def _other_turns(self, tree: LiveMachine | ChildPhase, start: Invoke) -> list[Invoke]:
        turns = self._turns(tree)
        if start.kind is InvokeKind.TURN and start in turns:
            turns.remove(start)
        return turns

    def _may_rest(self, tree: LiveMachine | ChildPhase) -> bool:
        return not isinstance(tree, LiveMachine) or (
            self._mover.outlook(tree.spot).may_rest and all(self._may_rest(child) for _, child in tree.children)
        )


def _by_state(child: tuple[Invoke, LiveMachine | ChildPhase]) -> tuple[int, str]:
    return child[0].state.order, child[0].id
