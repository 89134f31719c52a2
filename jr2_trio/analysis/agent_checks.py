"""What may lie below an Agent's state.

A pick is answered once nothing below that state is running, so everything there must be able to come to rest.
"""

from collections.abc import Iterator

from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart, Invoke, InvokeKind, Node, NodeKind
from jr2_trio.statechart.parties import seat_of

from .findings import Finding, refuse, warn
from .reachable import can_finish, reachable


def check_agents(chart: Chart) -> Iterator[Finding]:
    turns = [invoke for invoke in chart.invokes() if invoke.kind is InvokeKind.TURN]
    live = reachable(chart) if turns else set()
    for turn in turns:
        for state in chart.nodes[turn.state.order : turn.state.end]:
            if state.kind is NodeKind.PARALLEL:
                yield refuse(
                    f'"{state.key}" is parallel, at or below the Turn of {turn.src}, so a pick would have no '
                    "single answer. Move the regions into a child Machine.",
                    state.origin,
                )
            if state is not turn.state:
                if turn.state in live and state.parent in live and state not in live:
                    yield from _unreachable(turn, state, chart)
                for invoke in state.invokes:
                    yield from _check_rest(chart, turn, invoke)


def _unreachable(turn: Invoke, state: Node, chart: Chart) -> Iterator[Finding]:
    if state.kind is not NodeKind.HISTORY:
        runs_something = any(below.invokes for below in chart.nodes[state.order : state.end])
        yield (refuse if runs_something else warn)(
            f'nothing leads to "{state.key}", below the Turn of {turn.src}. Give it a route, or remove it.',
            state.origin,
        )


def _check_rest(chart: Chart, turn: Invoke, invoke: Invoke) -> Iterator[Finding]:
    state = invoke.state
    if invoke.kind is InvokeKind.GATE:
        for name in invoke.accepts or seat_of(chart, invoke).names:
            writing = state.on.get(name, ())
            if writing and not any(transition.targets for transition in writing):
                yield warn(
                    f'{name} leaves the Gate of "{state.key}" open, so {turn.src} goes on waiting for the '
                    "answer to its pick. Give it to=.",
                    writing[0].origin,
                )
    elif invoke.machine and not isinstance(invoke.slot, OpenBody) and not can_finish(invoke.machine):
        yield warn(
            f'{invoke.src} never finishes, so in "{state.key}" {turn.src} waits for ever for the answer to '
            "its pick. Give that Machine a final state.",
            invoke.origin,
        )
