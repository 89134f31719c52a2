"""Parties that can send nothing, and events that would not go where their author expects."""

from collections.abc import Iterator
from itertools import permutations

from jr2_trio.statechart.chart import ANY_EVENT, Chart, Invoke, InvokeKind, Node
from jr2_trio.statechart.parties import PARTIES, seat_of

from .findings import Finding, refuse, warn


def check_seats(chart: Chart) -> Iterator[Finding]:
    parties = [invoke for invoke in chart.invokes() if invoke.kind in PARTIES]
    for party in parties:
        yield from _check_has_events(chart, party)
        yield from _check_one_meaning(chart, party)
    for upper, lower in permutations(parties, 2):
        if lower.state.within(upper.state) and upper.kind is InvokeKind.GATE:
            yield from _check_gate_above(chart, upper, lower)


def _who(party: Invoke) -> str:
    return f'the Gate of "{party.state.key}"' if party.kind is InvokeKind.GATE else party.src


def _writings(chart: Chart, party: Invoke) -> list[tuple[Node, str]]:
    return sorted(seat_of(chart, party).writings, key=lambda writing: (writing[0].order, writing[1]))


def _check_has_events(chart: Chart, party: Invoke) -> Iterator[Finding]:
    seat = seat_of(chart, party)
    if party.kind is InvokeKind.TURN:
        if not seat.names:
            yield warn(
                f'{party.src} has nothing to pick in "{party.state.key}". Add on(SomeEvent, to=...) there.',
                party.origin,
            )
    elif not party.computes_accepts and not (seat.names if party.accepts is None else party.accepts):
        yield refuse(f"{_who(party)} accepts nothing. Add on(SomeEvent, to=...) there.", party.origin)
    for name in party.accepts or ():
        if not any(name in state.on or ANY_EVENT in state.on for state in seat.reach):
            yield warn(
                f"{_who(party)} accepts {name}, which no state in its reach handles. Handle it on that state.",
                party.origin,
            )


def _check_one_meaning(chart: Chart, party: Invoke) -> Iterator[Finding]:
    for (upper, name), (lower, other) in permutations(_writings(chart, party), 2):
        if name == other and lower.within(upper) and _targets(upper, name) != _targets(lower, name):
            yield warn(
                f'{name} from {_who(party)} leads one way in "{lower.key}" and another in "{upper.key}". '
                "Use two events, so that each has one meaning.",
                lower.on[name][0].origin,
            )


def _targets(state: Node, name: str) -> set[Node]:
    return {target for transition in state.on[name] for target in transition.targets}


def _check_gate_above(chart: Chart, gate: Invoke, lower: Invoke) -> Iterator[Finding]:
    """Below an Agent's state, the deeper party is meant to take over; below a Gate's, it does so by accident."""
    seat = seat_of(chart, lower)
    for state, name in _writings(chart, gate):
        if (state, name) in seat.writings:
            continue
        rivals = [rival for rival, other in _writings(chart, lower) if other == name and rival.within(state)]
        for rival in rivals:
            if (rival, name) not in seat_of(chart, gate).writings and rival.on[name][-1].guard is None:
                yield warn(
                    f'{name} from {_who(gate)} is refused while "{rival.key}" is active, since that takes it '
                    f"for {_who(lower)}. Guard that route on the event's sender, or use two events.",
                    rival.on[name][-1].origin,
                )
        is_unset = chart.events[name].audience is None
        if lower.kind is InvokeKind.TURN and is_unset and state in seat.reach and not rivals:
            yield warn(
                f'{name} on "{state.key}" belongs to {_who(gate)}, so {lower.src} cannot pick it. '
                'Say who may send it, with audience="external", "agent" or "any" on the event.',
                state.on[name][0].origin,
            )
