"""What the search of one Machine warns of: states never reached, waits that nothing ends, and unbounded loops.

Every Machine gets this search at every load, so its budget is small. What it finds in the part that it covers
holds anyway, and unreachable states are then told from the routes alone.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from jr2_trio.analysis.findings import Finding, warn
from jr2_trio.analysis.reachable import can_finish, reachable
from jr2_trio.statechart.chart import AGENT_FAULT, WORKSPACE_LOST, Chart, Invoke, InvokeKind, Node, NodeKind, Transition

from .moves import BudgetSpent, Move, MoveCause, Outlook, Spot, open_mover
from .search import has_turns

WARNING_WORK = 40_000
MOST_STATES = 500
"""A larger Machine is not searched: its first move alone could take the budget."""

_Graph = dict[Spot, Outlook]


def check_paths(chart: Chart, *, has_budget: bool, has_senders: bool) -> Iterator[Finding]:
    """`has_senders` says whether some action of the Workflow may raise or send an event."""
    graph, entered = _explore(chart)
    yield from _unreachable(chart, entered)
    just_ends = cache(_just_ends)
    for spot, outlook in graph.items():
        if outlook.may_rest and not _waits_on_something(spot, just_ends, has_senders=has_senders):
            yield _endless_wait(spot)
    if not has_budget:
        yield from _unbounded_loops(graph)


def _explore(chart: Chart) -> tuple[_Graph, set[Node] | None]:
    """The spots within the budget; and, if those are all, the states that are ever active."""
    graph: _Graph = {}
    if len(chart.nodes) <= MOST_STATES:
        with open_mover(WARNING_WORK) as mover, suppress(BudgetSpent):
            moves = deque([mover.first(chart)])
            entered: set[Node] = set()
            while moves:
                move = moves.popleft()
                entered |= move.to.active.states
                if not move.finishes and move.to not in graph:
                    graph[move.to] = mover.outlook(move.to)
                    moves += graph[move.to].moves
            return graph, entered
    return graph, None


def _unreachable(chart: Chart, entered: set[Node] | None) -> Iterator[Finding]:
    named = reachable(chart)
    entered = named if entered is None else entered
    for state in chart.nodes:
        if state in entered or state.parent not in entered or state.kind is NodeKind.HISTORY:
            continue
        is_below_turn = any(i.kind is InvokeKind.TURN for above in [*state.lineage()][1:] for i in above.invokes)
        if state in named or not is_below_turn:  # the checks of an Agent's states tell of the rest
            yield warn(
                f'"{state.keys}" can never be reached. Add a route with to= that state, or remove it.', state.origin
            )


# Waits


def _waits_on_something(spot: Spot, just_ends: Callable[[Invoke], bool], *, has_senders: bool) -> bool:
    states = spot.active.states
    if spot.active.chart.spawns or (has_senders and _awaited(spot)):
        return True
    eventless = [transition for state in states for transition in state.always]
    if len(eventless) > 1:  # their guards may cover every case
        return True

    def leads_on(routes: tuple[Transition, ...]) -> bool:
        return any(transition.targets or (transition.actions and eventless) for transition in routes)

    return any(
        leads_on(delay.transitions) for state in states for delay in state.delays if delay not in spot.spent
    ) or any(not just_ends(invoke) or leads_on(invoke.on_done) for invoke in spot.running())


def _just_ends(invoke: Invoke) -> bool:
    """Whether it can end and leave its state as it was. An outcome with no route ends the run instead."""
    if invoke.kind is InvokeKind.MACHINE and invoke.binder is None:
        return invoke.machine is not None and can_finish(invoke.machine)
    return invoke.kind is InvokeKind.EFFECT and bool(invoke.on_done)


def _awaited(spot: Spot) -> list[str]:
    return sorted({name for state in spot.active.states for name in state.on} - {AGENT_FAULT, WORKSPACE_LOST})


def _endless_wait(spot: Spot) -> Finding:
    leaves = spot.active.leaves
    leaf = next((leaf for leaf in leaves if leaf.kind is not NodeKind.FINAL), leaves[0])
    if awaited := _awaited(spot):
        why = f"nothing can send it {', '.join(awaited)}. Open a Gate there with gate()"
    elif ending := next((invoke for invoke in spot.running() if _just_ends(invoke)), None):
        why = f"the end of {ending.src} leads nowhere. Add on_ok(to=...)"
    elif leaf.kind is NodeKind.FINAL:
        why = "nothing follows once its parent is done. Add on_done(to=...) there"
    else:
        why = "nothing is sure to lead out of it. Add a route, or make it a final state"
    return warn(f'"{leaf.keys or leaf.key}" can wait for ever, since {why}.', leaf.origin)


# Loops


def _unbounded_loops(graph: _Graph) -> Iterator[Finding]:
    has_say, runs_agent_alone = cache(_has_say), cache(_runs_agent_alone)
    free = {
        spot: [move for move in outlook.moves if move.to in graph and not move.finishes and _is_free(move, has_say)]
        for spot, outlook in graph.items()
    }
    told: set[Invoke] = set()
    for spot, move in ((spot, move) for spot, moves in free.items() for move in moves):
        for invoke in move.started():
            if invoke in told or not runs_agent_alone(invoke) or (way_back := _way(free, move.to, spot)) is None:
                continue
            loop = [move, *way_back]
            if not _is_bounded(loop):
                told.update(each for step in loop for each in step.started())
                states = dict.fromkeys(_landing(step) for step in loop if step.plan and step.plan.entries)
                yield warn(
                    f"{invoke.src} can be run again and again, by {' -> '.join(states)} and back, with no guard, "
                    "Gate or budget to stop it. Count the attempts in a when=, or give the Machine budget_usd=.",
                    invoke.origin,
                )


def _is_free(move: Move, has_say: Callable[[Invoke], bool]) -> bool:
    """Whether it needs no say of a guard, a person or an action."""
    if move.is_guarded:
        return False
    if move.cause is MoveCause.EVENT:
        return move.event == AGENT_FAULT or any(party.kind is InvokeKind.TURN for party in move.senders)
    if isinstance(move.subject, Invoke) and move.subject.kind is InvokeKind.MACHINE:
        return move.subject not in move.to.active.chart.spawns and not has_say(move.subject)
    return True


def _has_say(child: Invoke) -> bool:
    """Whether a Gate, a guard or a Chart below decides how the child ends."""
    states = [state for chart in (child.machine.family() if child.machine else ()) for state in chart.nodes]
    return (
        child.binder is not None
        or any(invoke.kind is InvokeKind.GATE for state in states for invoke in state.invokes)
        or any(transition.guard for state in states for transition in state.transitions())
    )


def _runs_agent_alone(invoke: Invoke) -> bool:
    return has_turns(invoke) and not getattr(invoke.slot, "budget_usd", None)


def _way(free: dict[Spot, list[Move]], start: Spot, goal: Spot) -> list[Move] | None:
    ways: dict[Spot, list[Move]] = {start: []}
    waiting = deque(ways)
    while waiting and goal not in ways:
        spot = waiting.popleft()
        for move in free[spot]:
            if move.to not in ways:
                ways[move.to] = [*ways[spot], move]
                waiting.append(move.to)
    return ways.get(goal)


def _is_bounded(loop: list[Move]) -> bool:
    """Whether a state that the loop never leaves has a deadline, or drives it by a Turn, which has `max_steps`."""
    left = {state for move in loop if move.plan for state in move.plan.exits}
    staying = loop[0].to.active.states - left
    timed = [transition for state in staying for delay in state.delays for transition in delay.transitions]
    pickers = [party for move in loop for party in move.senders if party.kind is InvokeKind.TURN]
    return any(transition.targets for transition in timed) or any(turn.state in staying for turn in pickers)


def _landing(move: Move) -> str:
    assert move.plan is not None
    state = move.plan.entries[-1].state
    return f'"{state.keys or state.key}"'
