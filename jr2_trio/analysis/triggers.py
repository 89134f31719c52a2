"""A chart's transitions, grouped and named by what sets them off."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from jr2_trio.statechart.chart import Chart, Delay, Invoke, Node, RouteKind, Transition

_RESULTS = {RouteKind.OK: "ok", RouteKind.OUTCOME: "outcome", RouteKind.FAILURE: "failure", RouteKind.ERROR: "error"}


@dataclass(frozen=True, slots=True)
class Trigger:
    """One thing that can happen to one state. The first of its transitions whose guard passes is taken."""

    kind: Literal["event", "always", "after", "done", "error"]
    event: str
    """As xstate spells it, but with no duration in it."""
    subject: str
    transitions: tuple[Transition, ...]

    def label(self, transition: Transition) -> str:
        result = _RESULTS.get(transition.route)
        return f"{self.subject} {result}" if result else self.subject


def triggers(chart: Chart) -> Iterator[tuple[Trigger, Transition]]:
    """Every transition, in document order."""
    found = [trigger for state in chart.nodes for trigger in _of_state(state)]
    found += [trigger for invoke in chart.spawns for trigger in _of_invoke(invoke)]
    return ((trigger, transition) for trigger in found for transition in trigger.transitions)


def _of_state(state: Node) -> Iterator[Trigger]:
    for name, writing in state.on.items():
        yield Trigger("event", name, name, writing)
    yield Trigger("always", "", "always", state.always)
    yield Trigger("done", f"xstate.done.state.{state.id}", "done", state.on_done)
    for position, delay in enumerate(state.delays):
        yield Trigger("after", f"xstate.after.{position}.{state.id}", delay_label(delay), delay.transitions)
    for invoke in state.invokes:
        yield from _of_invoke(invoke)


def _of_invoke(invoke: Invoke) -> Iterator[Trigger]:
    yield Trigger("done", f"xstate.done.actor.{invoke.id}", invoke.id, invoke.on_done)
    yield Trigger("error", f"xstate.error.actor.{invoke.id}", invoke.id, invoke.on_error)


def delay_label(delay: Delay) -> str:
    if callable(delay.seconds):
        return "after a delay"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        if delay.seconds >= size and delay.seconds % size == 0:
            return f"after {delay.seconds // size:.0f}{unit}"
    return f"after {delay.seconds * 1000:.0f}ms"
