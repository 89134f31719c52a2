"""A guess at whether a Machine's actions raise or send events. It only words warnings; no proof rests on it."""

import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

from jr2_trio.authoring.machines.actions import raise_event, send_parent, send_to
from jr2_trio.authoring.machines.states import State
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart

_SENDING = (raise_event, send_to, send_parent)
_NAMES = frozenset(call.__name__ for call in _SENDING)
_LIBRARIES = sys.stdlib_module_names | {"jr2_trio", "pydantic"}


def may_send(chart: Chart) -> bool:
    """True unless the actions, the functions that they name and the context's methods plainly do not."""
    drafts = chart.cache.get(State, ())
    invokes = [*(invoke for draft in drafts for invoke in draft.invokes), *getattr(chart.source, "_spawns", ())]
    routes = [route for holder in (*drafts, *invokes) for route in holder.routes]
    actions = [action for route in routes for action in route.actions]
    actions += [action for draft in drafts for action in (*draft.entry, *draft.exit)]
    if isinstance(chart.source, OpenBody):
        actions += [lent.function for lent in chart.source.actions.values()]
    if not all(isinstance(action, FunctionType | MethodType) for action in actions):
        return True
    waiting: list[object] = [*actions, getattr(chart.source, "context_model", None)]
    seen: set[int] = set()
    while waiting:
        value = waiting.pop()
        if any(value is call for call in _SENDING):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            waiting += _used_by(value)
    return False


def _used_by(value: object) -> Iterator[object]:
    if isinstance(value, MethodType):
        yield value.__func__
    elif isinstance(value, type) and _is_users(value.__module__):
        yield from (*vars(value).values(), *value.__bases__)
    elif isinstance(value, FunctionType) and _is_users(value.__module__):
        names = set(_names(value.__code__))
        used = [value.__globals__.get(name) for name in names]
        yield from used
        yield from (vars(each).get(name) for each in used if isinstance(each, ModuleType) for name in names)
        yield from _SENDING if names & _NAMES else ()  # imported within the function
        for cell in value.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # not assigned yet
                continue


def _is_users(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
