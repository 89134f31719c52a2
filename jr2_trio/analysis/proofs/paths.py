"""A path that breaks a rule, in words."""

from collections.abc import Iterator

from jr2_trio.analysis.triggers import delay_label
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import (
    AGENT_FAULT,
    ANY_EVENT,
    WORKSPACE_LOST,
    Chart,
    Delay,
    Invoke,
    InvokeKind,
    Node,
    RouteKind,
    Rule,
)

from .moves import Move, MoveCause
from .search import Breach, Deed, Happening

_MOST_LINES = 40
_MOST_STATES = 4
_RESULTS = {
    RouteKind.OK: "succeeds",
    RouteKind.OUTCOME: "ends",
    RouteKind.FAILURE: "fails",
    RouteKind.ERROR: "ends in error",
}
_DEEDS = {
    Deed.SPAWNED: "an action spawns {child}",
    Deed.BEGINS: "{child} is given a Chart",
    Deed.TAKES_TURN: "an Agent has a Turn in {child}",
    Deed.ENDS_TURN: "the Turn in {child} ends",
    Deed.IS_APPROVED: "a Gate in {child} delivers {event}",
    Deed.STARTS_SLOT: "the Chart in {child} starts {slot}",
    Deed.SIBLING_STARTS_SLOT: "another {child} starts {slot}",
}


def told(chart: Chart, rule: Rule, breach: Breach) -> Iterator[str]:
    """One numbered line for each move, then why the last breaks the rule."""
    lines = [f"{n}. {_happening(chart, rule, happening)}" for n, happening in enumerate(breach.path, 1)]
    if len(lines) > _MOST_LINES:
        lines[1 : 2 - _MOST_LINES] = ["..."]
    yield from lines
    yield _why(rule, breach)


def _why(rule: Rule, breach: Breach) -> str:
    start, turn = breach.start, breach.turn
    if rule.is_tool_of(start):
        return (
            f"There {start.src} can call {rule.slot} as a tool ({start.origin}). "
            f"Take it out of tools=, and invoke it in a state that only {rule.event} leads to."
        )
    if isinstance(start.slot, OpenBody) and not rule.covers(start) and rule not in start.slot.rules:
        return (
            f"{start.src} lends {rule.slot} to any Chart ({start.slot.origin}). "
            "Call the same require() on that Open body, so that its door holds each Chart to the rule."
        )
    starts = f"So {rule.slot} starts ({start.origin})"
    if not any(happening.approves for happening in breach.path):
        return f"{starts}, and no Gate has delivered {rule.event}. Lead this path through a Gate that takes it."
    if turn is None:
        return f"{starts} a second time on one {rule.event}. Go back through the Gate before each start."
    if turn.kind is InvokeKind.TURN:
        return (
            f"{starts}, though {turn.src} has had a Turn since {rule.event} ({turn.origin}). "
            "Leave the Agent's state no later than the approval, and ask again after each Turn."
        )
    return (
        f"{starts}, though an Agent in {turn.src} may have had a Turn since {rule.event} ({turn.origin}). "
        "End that child no later than the approval; or, if each child gets its own approval, put the rule on it."
    )


def _happening(holder: Chart, rule: Rule, happening: Happening) -> str:
    what, by = happening.what, happening.by
    if isinstance(what, Deed):
        assert by is not None
        text, origin = _DEEDS[what].format(child=by.src, event=rule.event, slot=rule.slot), by.origin
    elif what.plan is None:
        assert isinstance(what.subject, Node)
        text, origin = f"{_cause(what, by)}, and takes no route", what.subject.origin
    else:
        routes = what.plan.transitions
        guards = "".join(f", and {t.guard_name} passes" for t in routes if t.guard).replace(" guard ", " its guard ")
        entered = [entry.state for entry in what.plan.entries if not entry.state.children]
        text = _cause(what, by) + guards + (f" -> {_names(entered)}" if entered else "")
        origin = routes[0].origin if routes else entered[0].origin
    return f"{'' if happening.chart is holder else f'in {happening.chart.id}: '}{text} ({origin})"


def _cause(move: Move, by: Invoke | None) -> str:
    subject = move.subject
    if move.cause is MoveCause.START:
        return "it begins"
    if move.cause is MoveCause.EVENT:
        return _event(move, by)
    if isinstance(subject, Node):
        return f"{_names([subject])} is done"
    assert move.plan is not None
    route = move.plan.transitions[0]
    if isinstance(subject, Invoke):
        return f"{subject.src} {_RESULTS[route.route]}"
    if isinstance(subject, Delay):
        return f"the timer of {_names([route.source])} fires {delay_label(subject)}"
    return f"{_names([route.source])} goes on at once"


def _event(move: Move, by: Invoke | None) -> str:
    name = "any event" if move.event == ANY_EVENT else move.event
    if by is not None:
        return f"{by.src} picks {name}" if by.kind is InvokeKind.TURN else f"the Gate {by.id} delivers {name}"
    ours = {AGENT_FAULT: "a Turn faults", WORKSPACE_LOST: "the Workspace is lost"}
    return ours.get(name, f"some action raises or sends {name}")


def _names(states: list[Node]) -> str:
    names = [f'"{state.keys or state.key}"' for state in states]
    return ", ".join(names[:_MOST_STATES]) + (", ..." if names[_MOST_STATES:] else "")
