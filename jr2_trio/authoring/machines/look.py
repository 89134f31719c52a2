"""A Gate that looks for its fact, so that it does not depend on somebody sending it."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Generic, TypeVar

from pydantic import JsonValue

from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.effects.function import Function
from jr2_trio.authoring.origins import refusal

from .arguments import event_class, handler
from .events import Event, payload_of

C = TypeVar("C")


class Look(Generic[C]):
    """What a Gate asks when it opens, after each restart, each `every`, and when the event `wake` is sent to it.

    `read` is an idempotent `@effect`, which is given `input(context)`. It returns an Event, which the Gate
    delivers, and then stops looking. Until there is one it returns None, or a `timedelta` to be asked again after
    that in place of `every`. If it raises or times out, that is logged and it is asked again.

    `every` is 10 minutes by default. An event that takes no transition is a defect. Looks that find nothing leave
    nothing in the history or on the feed. If the Gate `accepts` only the `wake` event, nobody else can send the events
    that the Look finds. In a simulation, `settle(read, event)` plays a look.
    """

    def __init__(
        self,
        read: Function[Any],
        *,
        input: Callable[[C], object] | None = None,
        every: Duration = "10m",
        wake: type[Event] | None = None,
    ) -> None:
        if not isinstance(read, Function) or not read.idempotent:
            raise refusal(f"Look: it asks again and again, so it takes an @effect(idempotent=True); got {read!r}.")
        try:
            self.every = seconds(every)
        except ValueError as error:
            raise refusal(f"Look: every: {error}") from None
        if self.every == 0:
            raise refusal("Look: every must be more than 0.")
        self.read = read
        self.input = None if input is None else handler(input, "Look: input")
        self.wake = None if wake is None else event_class(wake, "Look: wake")


class Looking(Function[Any]):
    """The `read` of one Look, as the slot that runs. It is called until it gives an Event."""

    def __init__(self, read: Function[Any], every: float) -> None:
        vars(self).update(vars(read))
        self.every = every

    def encode_result(self, value: object) -> JsonValue:
        """An Event is saved with its name, since its fields alone would not tell it from the others."""
        if isinstance(value, Event):
            return {"event": value.type, "data": payload_of(value, "Look")}
        if isinstance(value, timedelta):
            return {"pause": max(value.total_seconds(), 0)}
        if value is not None:
            raise ValueError(f"a Look returns an Event, a timedelta or None, and not a {type(value).__name__}")
        return {}

    def decode_outcome(self, saved: JsonValue) -> Any:
        return saved

    def found(self, outcome: Any) -> tuple[str, dict[str, Any]] | None:
        """The name and the payload of the Event in an outcome, if it has one."""
        value = outcome.get("value", {})
        return (value["event"], value["data"]) if "event" in value else None

    def pause_after(self, outcome: Any) -> float:
        return float(outcome.get("value", {}).get("pause", self.every))
