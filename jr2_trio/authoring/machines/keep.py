"""The action behind `keep`, which stores an event's field or a result in a field of the context."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from jr2_trio.authoring.origins import refusal

from .arguments import synchronous
from .events import Event


class _FieldPath:
    """Stands in for the context, and records which attributes are read from it."""

    __slots__ = ("__names__",)

    def __init__(self, *names: str) -> None:
        self.__names__ = names

    def __getattr__(self, name: str) -> "_FieldPath":
        return _FieldPath(*self.__names__, name)

    def __bool__(self) -> bool:
        raise TypeError("which field is meant cannot depend on a value")


def keeping(
    field: Callable[[Any], object], value: Callable[[Any], object] | None, event: type[Event] | None
) -> Callable[[Any, Any], None]:
    """`event` is the class of the route's event, or None on the route of a result."""
    *parents, name = _names(field)
    if value is not None:
        synchronous(value, "keep's second argument")
    elif event is not None and name not in event.model_fields:
        raise refusal(f"keep: {event.__name__} has no field {name}. Add what to keep, as in `lambda event: ...`.")

    def keep(context: Any, payload: Any) -> None:
        kept = value(payload) if value else getattr(payload, name) if event else payload
        setattr(reduce(getattr, parents, context), name, kept)

    return keep


def _names(field: Callable[[Any], object]) -> tuple[str, ...]:
    try:
        path = field(_FieldPath())
    except TypeError:
        path = None
    if not isinstance(path, _FieldPath) or not path.__names__:
        raise refusal("keep takes a function that only names a field of the context, as in `lambda order: order.paid`.")
    return path.__names__
