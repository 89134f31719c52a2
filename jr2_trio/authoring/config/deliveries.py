"""What a webhook's function is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from jr2_trio.authoring.machines.events import Event
from jr2_trio.authoring.values import as_json
from jr2_trio.wire import limits
from jr2_trio.wire.labels import checked_labels


@dataclass(frozen=True, slots=True)
class Start:
    workflow: str
    input: dict[str, Any]
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Send:
    event: dict[str, Any]
    meta: dict[str, Any]
    workflow: str | None


@dataclass(frozen=True)
class Delivery:
    """A request whose signature was right. What `start` and `send` ask for is done once the function returns."""

    event: str
    """GitHub's `X-GitHub-Event` header; for Standard Webhooks, the payload's `type`."""
    payload: dict[str, Any]
    acts: list[Start | Send] = field(default_factory=list, init=False)

    def start(
        self,
        workflow: str,
        input: BaseModel | Mapping[str, object] | None = None,
        *,
        labels: Mapping[str, str | int] | None = None,
    ) -> None:
        """Start a run."""
        if not isinstance(workflow, str):
            raise TypeError(f"start() takes a Workflow's name; got a {type(workflow).__name__}.")
        self._add(Start(workflow, _object(input or {}, "a run's input"), checked_labels(labels or {})))

    def send(
        self, event: Event | Mapping[str, object], *, meta: Mapping[str, object], workflow: str | None = None
    ) -> None:
        """Send the event to each open Gate that takes it, and whose `meta` has all of these items.

        If none does, it is kept for 24 hours, for the runs that are live now. A kept event approves nothing.
        """
        if not meta:
            raise ValueError("send() needs at least one item in meta, or it would answer every Gate.")
        body = _object(event, "an event")
        if isinstance(event, Event):
            body["type"] = event.__event_name__
        if not isinstance(body.get("type"), str):
            raise TypeError('send() takes an Event, or a dict with the name of one in "type".')
        self._add(Send(body, _object(meta, "meta"), workflow))

    def _add(self, act: Start | Send) -> None:
        if len(self.acts) >= limits.WEBHOOK_ACTS:
            raise ValueError(f"one delivery may ask for at most {limits.WEBHOOK_ACTS} starts and sends.")
        self.acts.append(act)


def _object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, BaseModel | Mapping):
        raise TypeError(f"{what} is a model or a dict; got {value!r:.100}.")
    fields: dict[str, Any] = as_json(value if isinstance(value, BaseModel) else dict(value))
    return fields
