"""A pick that starts an Effect must not have a field that nothing reads.

The model would believe that it had steered the Effect. A field counts as read unless the code plainly does
not read it: handing the whole event to something else reads every field.
"""

import dis
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import FunctionType

from jr2_trio.authoring.machines.events import FromEvent
from jr2_trio.authoring.machines.states import State
from jr2_trio.statechart.chart import ANY_EVENT, Chart, InvokeKind, Node, Transition
from jr2_trio.statechart.parties import seat_of

from .findings import Finding, refuse
from .reachable import entered_by


def check_pick_fields(chart: Chart) -> Iterator[Finding]:
    turns = [invoke for invoke in chart.invokes() if invoke.kind is InvokeKind.TURN]
    picks = {writing for turn in turns for writing in seat_of(chart, turn).writings}
    for state, name in sorted(picks, key=lambda writing: (writing[0].order, writing[1])):
        fields = list(getattr(chart.events[name].source, "model_fields", ()))
        for transition in state.on[name]:
            entered = list(entered_by(transition))
            effects = [i.src for each in entered for i in each.invokes if i.kind is InvokeKind.EFFECT]
            if not effects:
                continue
            read = {f for reader in _readers(chart, transition, entered) for f in _reads(reader, fields)}
            if unread := [field for field in fields if field not in read]:
                yield refuse(
                    f"the pick {name} starts {effects[0]}, and nothing reads its {', '.join(unread)}. Pass "
                    "it on with input=from_event(...), keep it in an action, or remove the field.",
                    transition.origin,
                )


def _readers(chart: Chart, pick: Transition, entered: list[Node]) -> Iterator[Callable[..., object]]:
    for state in chart.nodes:
        if state.can_be_active_with(pick.source):
            for transition in (*state.on.get(pick.event, ()), *state.on.get(ANY_EVENT, ())):
                yield from filter(None, (transition.guard, *transition.actions))
    for draft, state in chart.cache[State].items():
        if state in entered:
            yield from (invoke.input.build for invoke in draft.invokes if isinstance(invoke.input, FromEvent))


def _reads(function: Callable[..., object], fields: list[str]) -> list[str]:
    """The fields of its second argument that the function may read."""
    if not isinstance(function, FunctionType) or function.__code__.co_argcount < 2:
        return fields
    event = function.__code__.co_varnames[1]
    if event in function.__code__.co_cellvars:
        return fields
    read = []
    for load, use in pairwise(dis.get_instructions(function)):
        # From Python 3.13, one instruction may load two variables.
        loaded = load.argval if isinstance(load.argval, tuple) else (load.argval,)
        if "LOAD_FAST" in load.opname and event in loaded:
            if loaded[-1] != event or use.opname != "LOAD_ATTR" or use.argval not in (*fields, "sender", "type"):
                return fields
            read.append(use.argval)
    return read
