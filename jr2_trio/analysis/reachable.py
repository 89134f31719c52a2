"""Which states a Machine can ever be in, if every guard can pass."""

from collections.abc import Iterator

from jr2_trio.statechart.chart import Chart, InvokeKind, Node, NodeKind, Transition


def reachable(chart: Chart) -> set[Node]:
    found: set[Node] | None = chart.cache.get(reachable)
    if found is None:
        found = chart.cache[reachable] = _follow_routes(chart)
    return found


def _follow_routes(chart: Chart) -> set[Node]:
    found: set[Node] = set()
    unstarted = {state: set(state.regions()) for state in chart.nodes if state.kind is NodeKind.PARALLEL}
    targets = [chart.root]
    targets += [s for i in chart.spawns for t in (*i.on_done, *i.on_error) for s in t.targets]
    while targets:
        for state in _with_surroundings(targets.pop(), unstarted):
            if state not in found:
                found.add(state)
                targets += [target for transition in state.transitions() for target in transition.targets]
    return found


def entered_by(transition: Transition) -> Iterator[Node]:
    """The targets, the states on the way down to them, and the states that they start in."""
    for target in transition.targets:
        yield from _with_defaults(target)
        for state in list(target.lineage())[1:]:
            if state is not transition.source and not transition.source.within(state):
                yield state


def can_finish(chart: Chart) -> bool:
    """Whether the Machine can end, as done or with a Failure."""
    states = reachable(chart)
    return _can_be_done(chart.root, states) or any(map(is_failure, states))


def is_failure(state: Node) -> bool:
    return any(invoke.kind is InvokeKind.FAIL for invoke in state.invokes)


def _can_be_done(state: Node, states: set[Node]) -> bool:
    if state.kind is NodeKind.PARALLEL:
        return all(_can_be_done(region, states) for region in state.regions())
    return any(each.kind is NodeKind.FINAL and each in states for each in (state, *state.children))


def _with_defaults(state: Node) -> Iterator[Node]:
    yield state
    if state.kind is NodeKind.HISTORY:
        assert state.parent is not None
        below = list(state.default) or [state.parent]
    elif state.kind is NodeKind.PARALLEL:
        below = state.regions()
    else:
        below = [state.initial] if state.initial else []
    for child in below:
        yield from _with_defaults(child)


def _with_surroundings(target: Node, unstarted: dict[Node, set[Node]]) -> Iterator[Node]:
    """`unstarted` has the regions of each parallel state that have not been given yet, so that each is given once."""
    for entered in _with_defaults(target):
        for state in entered.lineage():
            yield state
            if state.parent in unstarted:
                regions = unstarted[state.parent]
                unstarted[state.parent] = regions & {state}
                for region in regions - {state}:
                    yield from _with_defaults(region)
