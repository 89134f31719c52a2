"""A proof that needs no search, for the commonest shape: the approval itself is the only way into the slot's state."""

from jr2_trio.statechart.chart import Chart, InvokeKind, Node, NodeKind, RouteKind, Rule, Transition
from jr2_trio.statechart.parties import seat_of

from .search import can_start, has_turns


def is_direct(chart: Chart, rule: Rule) -> bool:
    """If so, each start is in the very microstep of a Gate's delivery, with no Turn beside it."""
    invokes = list(chart.invokes())
    starts = [invoke for invoke in invokes if rule.covers(invoke)]
    if len(starts) != 1 or starts[0].kind is not InvokeKind.EFFECT:
        return False
    if any(rule.is_tool_of(invoke) or (invoke.machine and can_start(invoke.machine, rule)) for invoke in invokes):
        return False
    state = starts[0].state
    if not _is_entered_only_by_name(state) or any(has_turns(i) and i.state.can_be_active_with(state) for i in invokes):
        return False
    routes = [route for source in chart.nodes for route in source.transitions()]
    routes += [route for spawn in chart.spawns for route in (*spawn.on_done, *spawn.on_error)]
    picks = {writing for i in invokes if i.kind is InvokeKind.TURN for writing in seat_of(chart, i).writings}

    def needs_gate(route: Transition) -> bool:
        return route.route is RouteKind.EVENT and route.event == rule.event and (route.source, route.event) not in picks

    return all(needs_gate(route) for route in routes if state in route.targets)


def _is_entered_only_by_name(state: Node) -> bool:
    parent = state.parent
    if parent is None or parent.kind is not NodeKind.COMPOUND or parent.initial is state or state.children:
        return False
    return not any(child.kind is NodeKind.HISTORY for above in parent.lineage() for child in above.children)
