"""Routes that can never be taken, and results that have no route."""

from collections.abc import Iterator

from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.slots import EffectSlot
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import (
    AGENT_FAULT,
    ANY_EVENT,
    WORKSPACE_LOST,
    Chart,
    Invoke,
    InvokeKind,
    Node,
    NodeKind,
    RouteKind,
    Transition,
)

from .findings import Finding, refuse, warn
from .reachable import is_failure
from .triggers import triggers

_COVERS = {RouteKind.OUTCOME: RouteKind.OK, RouteKind.ERROR: RouteKind.FAILURE}


def check_routes(chart: Chart) -> Iterator[Finding]:
    for trigger, transition in triggers(chart):
        earlier = trigger.transitions[: trigger.transitions.index(transition)]
        if any(_shadows(other, transition) for other in earlier):
            yield warn(
                f'a route of "{transition.source.key}" for {trigger.label(transition)} is never taken, since '
                "an earlier one has no guard. Give that one when=, or write this one first.",
                transition.origin,
            )
    for invoke in chart.invokes():
        is_routed_effect = isinstance(invoke.slot, EffectSlot) and invoke.looks_for is None
        if is_routed_effect and all(t.route is RouteKind.OK for t in invoke.on_done):
            yield warn(
                f'"{invoke.state.key}" routes {"only the success" if invoke.on_done else "no outcome"} of '
                f"{invoke.src}, so any other outcome ends the run with an error. Add on_outcome(to=...).",
                invoke.origin,
            )
        if isinstance(chart.source, Machine):  # in a JSON Chart, the fault is an error of its Open body
            yield from _check_fault_route(invoke)


def _shadows(earlier: Transition, later: Transition) -> bool:
    return earlier.guard is None and later.route in (earlier.route, _COVERS.get(earlier.route))


def _check_fault_route(invoke: Invoke) -> Iterator[Finding]:
    state, slot = invoke.state, invoke.slot
    if any(_handles(above, AGENT_FAULT) for above in state.lineage()):
        return
    if invoke.kind is InvokeKind.TURN:
        yield refuse(
            f'"{state.key}" gives {invoke.src} a Turn, and nothing routes its fault. '
            "Add on(AgentFault, to=...) to that state or one above it.",
            invoke.origin,
        )
    elif (
        isinstance(slot, OpenBody)
        and (slot.agents or slot.models)
        and not any(transition.route is RouteKind.ERROR for transition in invoke.on_error)
    ):
        yield refuse(
            f'"{state.key}" runs {invoke.src}, whose Chart may run an Agent, and nothing routes its fault. '
            "Add on_error(to=...) to that invoke.",
            invoke.origin,
        )


def check_workspace_body(body: Chart) -> Iterator[Finding]:
    if exposed := list(_without_route(body.root, WORKSPACE_LOST)):
        names = ", ".join(f'"{state.keys or state.key}"' for state in exposed)
        yield refuse(
            f"it runs in a Workspace, and would wait for ever in {names} if that were lost. "
            "Add on(WorkspaceLost, to=...) to the Machine.",
            exposed[0].origin,
        )


def _handles(state: Node, event: str) -> bool:
    return event in state.on or ANY_EVENT in state.on


def _without_route(state: Node, event: str) -> Iterator[Node]:
    """The leaves in which the Machine can stay while no active state handles the event."""
    if _handles(state, event) or _is_left_at_once(state):
        return
    regions = [list(_without_route(region, event)) for region in state.regions()]
    if not regions:
        yield state
    elif state.kind is not NodeKind.PARALLEL or all(regions):
        yield from (leaf for region in regions for leaf in region)


def _is_left_at_once(state: Node) -> bool:
    routes = state.always
    if state.kind is NodeKind.FINAL and state.parent is not None:
        if state.parent.parent is None:
            return True
        routes = state.parent.on_done
    return is_failure(state) or any(t.guard is None and t.targets and not t.targets[0].within(state) for t in routes)
