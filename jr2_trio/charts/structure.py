"""The door's rules on a Chart's shape: its states, its targets, its eventless cycles and its Turns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from jr2_trio.statechart.chart import AGENT_FAULT, WORKSPACE_LOST, InvokeKind, NodeKind, RouteKind

from .outline import Edge, InvokeOutline, Outline, StateOutline
from .text import ReportLine, choices, shown

_REFUSED_KEYS = {
    NodeKind.ATOMIC: ("states", "initial", "history"),
    NodeKind.COMPOUND: ("history",),
    NodeKind.PARALLEL: ("initial", "history"),
    NodeKind.FINAL: ("on", "invoke", "always", "after", "states", "initial", "history"),
    NodeKind.HISTORY: ("on", "invoke", "always", "after", "states", "initial", "entry", "exit"),
}


def structure_faults(outline: Outline) -> Iterator[ReportLine]:
    for state in outline.states:
        yield from _state_faults(state, outline)
    for edge in outline.edges:
        yield from _target_faults(edge, outline)
    for call in outline.calls:
        if call.runs(InvokeKind.EFFECT) and not call.text.get("onDone"):
            yield ReportLine(call.where, 'needs "onDone", to say where the outcome of the Effect leads')
    yield from _shared_id_faults((call.id, call) for call in outline.calls)
    yield from _shared_id_faults((_gate_id(call), call) for call in outline.calls if call.runs(InvokeKind.GATE))
    yield from _cycle_faults(outline)
    yield from _turn_faults(outline)


def _state_faults(state: StateOutline, outline: Outline) -> Iterator[ReportLine]:
    kind, where = state.kind, state.where
    for key in _REFUSED_KEYS[kind]:
        if key in state.text:
            yield ReportLine((*where, key), f'a state of type {kind} has no "{key}"')
    regions = [key for key, child in state.children.items() if child.kind is not NodeKind.HISTORY]
    if kind is NodeKind.PARALLEL and not regions:
        yield ReportLine(where, 'a parallel state needs its regions, in "states"')
    if kind is NodeKind.COMPOUND and "initial" not in state.text:
        yield ReportLine(where, f'needs "initial", one of: {choices(regions)}')
    elif kind is NodeKind.COMPOUND and state.text["initial"] not in regions:
        initial = shown(state.text["initial"])
        yield ReportLine((*where, "initial"), f"{initial} is not a state to start in. It may be: {choices(regions)}")
    if state.parent is None:
        return
    if kind is NodeKind.FINAL and state.parent.kind is NodeKind.PARALLEL:
        yield ReportLine(where, "a region cannot be final. Put the final state inside a region")
    if "output" in state.text and (kind is not NodeKind.FINAL or state.parent is not outline.root):
        yield ReportLine((*where, "output"), "only a top-level final state has an output")
    elif "output" in state.text and "output" in outline.text:
        yield ReportLine((*where, "output"), "the Chart has an output of its own. Keep one of the two")


def _target_faults(edge: Edge, outline: Outline) -> Iterator[ReportLine]:
    reached: list[StateOutline] = []
    for where, written in edge.targets():
        target = outline.target(edge.state, written)
        if isinstance(target, str):
            yield ReportLine(where, target)
        elif not all(map(target.beside, reached)):
            yield ReportLine(where, "several targets must each be in a different region of a parallel state")
        else:
            reached.append(target)


def _gate_id(call: InvokeOutline) -> str:
    match call.text:
        case {"input": {"gate": str(id)}}:
            return id
    return call.id


def _shared_id_faults(calls: Iterable[tuple[str, InvokeOutline]]) -> Iterator[ReportLine]:
    by_id: dict[str, list[InvokeOutline]] = defaultdict(list)
    for id, call in calls:
        for other in by_id[id]:
            if other.state in call.state.lineage or other.state.beside(call.state):
                why = f'can run together with an invoke of "{other.state.keys}" that has the same id'
                yield ReportLine(call.where, f"{why}. Give each its own")
                break
        else:
            by_id[id].append(call)


def _cycle_faults(outline: Outline) -> Iterator[ReportLine]:
    """Sets of states are the bits of an integer, which keeps the closure quick."""
    bit = {state: 1 << index for index, state in enumerate(outline.states)}
    active = {state: sum(bit[other] for other in _active_with(state)) for state in outline.states}
    leads_to: dict[Edge, int] = {}
    reach = dict.fromkeys(outline.states, 0)
    for edge in outline.edges:
        if edge.route is RouteKind.ALWAYS:
            leads_to[edge] = 0 if edge.targets() else bit[edge.state]
            for target in outline.targets(edge):
                leads_to[edge] |= active[target]
            reach[edge.state] |= leads_to[edge]
    for middle in outline.states:
        for state in outline.states:
            if reach[state] & bit[middle]:
                reach[state] |= reach[middle]
    back_to = {
        state: bit[state] | sum(bit[other] for other in outline.states if reach[other] & bit[state])
        for state in outline.states
    }
    for edge, entered in leads_to.items():
        if "guard" not in edge.text and entered & back_to[edge.state]:
            yield ReportLine(edge.where, 'is in a cycle of "always" transitions, where every one needs a guard')


def _active_with(target: StateOutline) -> set[StateOutline]:
    """The states that a transition to `target` may leave active."""
    if target.kind is NodeKind.HISTORY and target.parent is not None:
        return {*target.lineage, *target.parent.family()}
    found = set(target.lineage)
    pending = [state for state in found if state is target or state.kind is NodeKind.PARALLEL]
    while pending:
        state = pending.pop()
        for child in state.children.values():
            if child not in found and (state.kind is NodeKind.PARALLEL or child.key == state.text.get("initial")):
                found.add(child)
                pending.append(child)
    return found


def _turn_faults(outline: Outline) -> Iterator[ReportLine]:
    turns = [call for call in outline.calls if call.runs(InvokeKind.TURN)]
    left = _states_that_can_be_left(outline) if turns else set()
    parallel = {above for state in outline.states if state.kind is NodeKind.PARALLEL for above in state.lineage}
    for call in turns:
        if "onDone" in call.text:
            yield ReportLine((*call.where, "onDone"), 'a Turn ends when the Agent picks an event. Handle that in "on"')
        if call.state in parallel:
            yield ReportLine(call.where, "an Agent's state may not be parallel, or have a parallel state below it")
        if call.state not in left:
            yield ReportLine(call.where, 'nothing ends this Turn. Add an event to "on" whose target leaves the state')


def _states_that_can_be_left(outline: Outline) -> set[StateOutline]:
    """By anything but a fault."""
    moves = {
        (edge.state, target, bool(edge.text.get("reenter")))
        for edge in outline.edges
        if edge.route is not RouteKind.ERROR and edge.key not in (AGENT_FAULT, WORKSPACE_LOST)
        for target in outline.targets(edge)
    }
    left: set[StateOutline] = set()
    emptied: set[StateOutline] = set()
    for source, target, reenter in moves:
        staying = target.lineage
        left.update(state for state in source.lineage if state not in staying)
        if reenter:
            left.add(source)
        emptied.add(source)
    return left | {below for state in emptied for below in state.family() if below is not state}
