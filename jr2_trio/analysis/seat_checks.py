"""Parties that can send nothing, and events that would not go where their author expects."""

from collections.abc import Iterable, Iterator

from jr2_trio.statechart.chart import ANY_EVENT, Chart, Invoke, InvokeKind, Node, NodeKind
from jr2_trio.statechart.parties import PARTIES, seat_of

from .findings import Finding, refuse, warn


def check_seats(chart: Chart) -> Iterator[Finding]:
    parties = [invoke for invoke in chart.invokes() if invoke.kind in PARTIES]
    for party in parties:
        yield from _check_has_events(chart, party)
        yield from _check_one_meaning(chart, party)
    yield from _check_regions(chart, parties)
    for lower in parties:
        for upper in (invoke for state in lower.state.lineage() for invoke in state.invokes):
            if upper.kind is InvokeKind.GATE and upper.state is not lower.state:
                yield from _check_gate_above(chart, upper, lower)


def _who(party: Invoke) -> str:
    return f'the Gate of "{party.state.keys or party.state.key}"' if party.kind is InvokeKind.GATE else party.src


def _in_order(writings: Iterable[tuple[Node, str]]) -> list[tuple[Node, str]]:
    return sorted(writings, key=lambda writing: (writing[0].order, writing[1]))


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
    owned = seat_of(chart, party).writings
    for lower, name in _in_order(owned):
        for upper in lower.lineage():
            if upper is not lower and (upper, name) in owned and _targets(upper, name) != _targets(lower, name):
                yield warn(
                    f'{name} from {_who(party)} leads one way in "{lower.key}" and another in "{upper.key}". '
                    "Use two events, so that each has one meaning.",
                    lower.on[name][0].origin,
                )


def _targets(state: Node, name: str) -> set[Node]:
    return {target for transition in state.on[name] for target in transition.targets}


def _check_regions(chart: Chart, parties: list[Invoke]) -> Iterator[Finding]:
    """An event goes to every region, and is refused if any takes it that its sender does not own."""
    if not any(state.kind is NodeKind.PARALLEL for state in chart.nodes):
        return
    unguarded: dict[str, list[Node]] = {}
    for state in chart.nodes:
        for name, writing in state.on.items():
            if writing[-1].guard is None:
                unguarded.setdefault(name, []).append(state)
    for party in parties:
        seat = seat_of(chart, party)
        beside = {
            state
            for state in chart.nodes
            if state not in seat.reach and not state.within(party.state) and state.can_be_active_with(party.state)
        }
        for name in party.accepts or seat.names:
            if rival := next((state for state in unguarded.get(name, ()) if state in beside), None):
                yield warn(
                    f'{name} from {_who(party)} is refused while "{rival.keys}" is active in another region, since '
                    "that takes it too. Use two events, or guard that route on its own party: "
                    'when=lambda context, event: event.sender.id == "<its state\'s keys, or its Agent>".',
                    rival.on[name][-1].origin,
                )


def _check_gate_above(chart: Chart, gate: Invoke, lower: Invoke) -> Iterator[Finding]:
    """Below an Agent's state a deeper party is meant to take over. Below a Gate's, it is an accident."""
    above, below = seat_of(chart, gate), seat_of(chart, lower)
    gates_alone = _in_order(w for w in above.writings - below.writings if w[0] in below.reach)
    names = {name for _, name in gates_alone}
    rivals = _in_order(w for w in below.writings - above.writings if w[1] in names)
    for rival, name in rivals:
        if rival.on[name][-1].guard is None:
            yield warn(
                f'{name} from {_who(gate)} is refused while "{rival.key}" is active, since that takes it '
                f"for {_who(lower)}. Guard that route on the event's sender, or use two events.",
                rival.on[name][-1].origin,
            )
    for state, name in gates_alone:
        if lower.kind is InvokeKind.TURN and chart.events[name].audience is None and name not in below.names:
            yield warn(
                f'{name} on "{state.key}" belongs to {_who(gate)}, so {lower.src} cannot pick it. '
                'Say who may send it, with audience="external", "agent" or "any" on the event.',
                state.on[name][0].origin,
            )
