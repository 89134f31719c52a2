"""Events: what Agents pick, what Gates take, and what Machines send each other."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field

from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.values import as_json, parsed
from jr2_trio.statechart.chart import AGENT_FAULT, ANY_EVENT, WORKSPACE_LOST, Audience, EventSender, EventType

C = TypeVar("C")
E = TypeVar("E", bound="Event")


class Event(BaseModel):
    """The base of every event. Its fields are the payload, and its docstring tells the sender what it means.

    The name on the wire is the class's name in snake_case, unless the class says `name=`. `audience=` is
    `"agent"`, `"external"` or `"any"`; unset, the event belongs to the nearest Agent or Gate.
    """

    __slots__ = ("_sender",)
    model_config = ConfigDict(allow_inf_nan=False)
    __event_name__: ClassVar[str] = ANY_EVENT
    __event_audience__: ClassVar[Audience | None] = None

    def __init_subclass__(cls, *, name: str | None = None, audience: Audience | None = None, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        if name is None:
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()
        if cls.__module__ != __name__ and not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise refusal(f"{cls.__name__}: {name!r} cannot name an event. Give name= in letters, digits, _ and -.")
        if audience is not None and audience not in get_args(Audience):
            raise refusal(f'{cls.__name__}: audience is "agent", "external" or "any"; got {audience!r}.')
        for field in {"type", "sender"} & inspect.get_annotations(cls).keys():
            raise refusal(f'{cls.__name__}: every event has "{field}" already. Rename the field.')
        cls.__event_name__, cls.__event_audience__ = name, audience

    @property
    def type(self) -> str:
        """The event's name on the wire."""
        return self.__event_name__

    @property
    def sender(self) -> EventSender | None:
        """The Agent or Gate that sent it; None if a Machine did."""
        sender: EventSender | None = getattr(self, "_sender", None)
        return sender


class AgentFault(Event, name=AGENT_FAULT):
    """A Turn ended without a pick that moved the Machine on."""

    reason: str
    instance_id: str = Field(default="", alias="instanceId")


class WorkspaceLost(Event, name=WORKSPACE_LOST):
    """The Workspace's Sandbox is gone, with whatever was not pushed."""

    reason: str
    message: str = ""


class _Foreign(Event):
    """An event that only a wildcard route handles."""

    __slots__ = ("_name",)
    model_config = ConfigDict(extra="allow")

    @property
    def type(self) -> str:
        name: str = object.__getattribute__(self, "_name")
        return name


def foreign_event(name: str, data: Mapping[str, Any]) -> Event:
    event = _Foreign.model_validate(data)
    object.__setattr__(event, "_name", name)
    return event


def payload_of(event: Event, call: str) -> dict[str, Any]:
    """The event's fields as JSON."""
    if not isinstance(event, Event):
        raise TypeError(f"{call}() takes an Event, as in {call}(Ready()); got {event!r}.")
    payload: dict[str, Any] = as_json(event)
    return payload


def event_type(cls: type[Event]) -> EventType:
    def parse(data: Mapping[str, Any], sender: EventSender | None) -> Event:
        try:
            event = parsed(cls, data)
        except ValueError:
            raise
        except (Exception, SystemExit) as error:  # so that what a sender wrote is refused, and ends nothing
            raise ValueError(f"a validator of {cls.__name__} raised {type(error).__name__}: {error}") from error
        if sender is not None:
            object.__setattr__(event, "_sender", sender)
        return event

    description = inspect.cleandoc(cls.__doc__) if cls.__doc__ else None
    return EventType(cls.__event_name__, description, cls.__event_audience__, cache(cls.model_json_schema), parse, cls)


@dataclass(frozen=True)
class FromEvent(Generic[C]):
    event: type[Event]
    build: Callable[[C, Any], object]

    def __call__(self, context: C, payload: object) -> object:
        if not isinstance(payload, self.event):
            raise TypeError(
                f"from_event({self.event.__name__}) needs that event, and the state was entered another way."
            )
        return self.build(context, payload)


def from_event(event: type[E], build: Callable[[C, E], object] | None = None) -> FromEvent[C]:
    """An invoke's input, from the event that entered the state: `build(context, event)`, or the event."""
    return FromEvent(event, build or _whole_event)


def _whole_event(context: object, event: Event) -> Event:
    return event
