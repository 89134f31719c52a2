"""When a Turn is to give up its Sandbox, because all that its pick waits for is a Gate."""

from collections.abc import Callable, Iterator

import trio

from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.parties import Party

LOOK_EVERY = 1.0


class GateWait:
    """Times the wait, from the first look that finds it."""

    def __init__(self, would_rest: Callable[[float], bool]) -> None:
        self._would_rest = would_rest
        self._serials: set[int] = set()
        self._since = 0.0

    def is_long(self, turn: Party | None) -> bool:
        below = list(_below(turn)) if turn else []
        if (serials := {each.invocation.serial for each in below}) != self._serials:
            self._serials, self._since = serials, trio.current_time()
        return bool(below) and all(map(_only_waits, below)) and self._would_rest(trio.current_time() - self._since)


def _below(turn: Party) -> Iterator[Party]:
    actor, state = turn.actor, turn.invocation.invoke.state
    for invocation in actor.invocations.values():
        if invocation.invoke.state.within(state):
            yield Party(turn.path, actor, invocation)
    for id, child in actor.children.items():
        if child.invoke is not None and child.invoke.state.within(state):
            for path, machine in child.walk((*turn.path, id)):
                yield from (Party(path, machine, invocation) for invocation in machine.invocations.values())


def _only_waits(party: Party) -> bool:
    """An Effect or a working Agent may need what the Turn has left running, such as a server."""
    kind = party.invocation.invoke.kind
    return kind is InvokeKind.GATE or (kind is InvokeKind.TURN and not party.at_rest())
