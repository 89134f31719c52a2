"""Refusing, where it is written, a function, an event class, an id or a rule that could never work."""

import inspect
import re
from collections.abc import Sequence
from typing import TypeVar

from jr2_trio.authoring.origins import caller, refusal
from jr2_trio.authoring.slots import ServiceSlot, Slot
from jr2_trio.statechart.chart import ANY_EVENT, GatePolicy, RouteKind, Rule

from .drafts import PAYLOADS
from .events import Event

F = TypeVar("F")


def synchronous(function: F, role: str) -> F:
    if not callable(function):
        raise refusal(f"{role} must be a function; got {function!r}. If that is a call, wrap it in a lambda.")
    if isinstance(function, Slot) or inspect.iscoroutinefunction(function):
        raise refusal(
            f"{role} runs inside a step, so it cannot wait or do I/O; "
            f"{getattr(function, '__name__', function)} "
            "does. Decorate it with @effect, and run it with state.invoke(...)."
        )
    return function


def handler(function: F, role: str, route: RouteKind = RouteKind.ALWAYS) -> F:
    """Refuses now what would otherwise be a TypeError on the day that the route is first taken."""
    synchronous(function, role)
    parameters = ("context", *PAYLOADS.get(route, ()))
    if inspect.isfunction(function):
        try:
            inspect.signature(function, follow_wrapped=False).bind(*parameters)
        except TypeError:
            raise refusal(f"here {role} takes ({', '.join(parameters)}), and {function.__name__} does not.") from None
    return function


def event_class(event: object, call: str) -> type[Event]:
    if not (isinstance(event, type) and issubclass(event, Event)):
        raise refusal(f"{call} takes a subclass of Event, as in `class Approve(Event)`; got {event!r}.")
    return event


def actor_id(id: str) -> str:
    if not isinstance(id, str) or not re.fullmatch(r"[\w-]+", id):
        raise refusal(f"{id!r} cannot be an id. Use letters, digits, _ and -.")
    return id


def rule_of(slot: Slot | str, after: type[Event]) -> Rule:
    if not isinstance(slot, Slot | str) or isinstance(slot, ServiceSlot):
        raise refusal(f"require() takes an Effect, an Agent or an Open body, or the name of one; got {slot!r}.")
    name = event_class(after, "require: after=").__event_name__
    if name == ANY_EVENT or "." in name or after.__event_audience__ == "agent":
        raise refusal(f"require: no Gate can deliver {after.__name__}. Give after= an event that a person sends.")
    return Rule(slot if isinstance(slot, str) else slot.name, name, caller())


def gate_policy(*, by: Sequence[str] | None, not_starter: bool, quiet: bool) -> GatePolicy:
    if by is not None and not (isinstance(by, list | tuple) and by and all(isinstance(n, str) and n for n in by)):
        raise refusal(f'by takes a list of one or more Callers or groups, such as by=["leads"]; got {by!r:.100}.')
    if not isinstance(not_starter, bool) or not isinstance(quiet, bool):
        raise refusal("not_starter and quiet take True or False. To decide in each run, guard on event.sender.")
    return GatePolicy(tuple(by or ()), not_starter, quiet)
