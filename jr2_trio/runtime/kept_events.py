"""The events that no Gate took when they came. Each waits for every run that was live then, until it expires."""

import logging
from collections.abc import Iterator, Sequence
from typing import TypeVar

import trio
from pydantic import TypeAdapter
from pydantic_core import to_json

from jr2_trio.records import Delete, JsonObject, MarkRow, RunRow, Write
from jr2_trio.store.database import Store
from jr2_trio.wire import limits

from .core.gates import digest
from .core.messages import KeptEvent, SendByMeta
from .core.meta_sends import TAKEN
from .gate_index import item_hashes

K = TypeVar("K")
log = logging.getLogger("jr2.webhooks")

_KIND = "kept-event"


class KeptEvents:
    """Implements `Kept`. It holds only what is on disk."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._events: dict[str, KeptEvent] = {}
        """By key, oldest first."""
        self._sizes: dict[str, int] = {}
        self._bytes = self._last_number = 0
        self._by_item: dict[int, dict[str, KeptEvent]] = {}
        """Each is under one item of its `meta`: that which had the fewest when it came."""
        self._alike: dict[str, dict[str, KeptEvent]] = {}
        """By the digest of their `meta`."""
        self._changing = trio.StrictFIFOLock()

    def __len__(self) -> int:
        return len(self._events)

    def __contains__(self, key: object) -> bool:
        return key in self._events

    async def load(self) -> None:
        saved = list((await self._store.marks(_KIND)).values())
        for event in sorted(TypeAdapter(list[KeptEvent]).validate_python(saved)) if saved else ():
            self._add(event, len(to_json(event)))
            self._store.number_runs_after(event.last_run)

    def waiting_for(self, row: RunRow, meta: JsonObject, now: float) -> Iterator[KeptEvent]:
        for item in item_hashes(meta):
            for event in self._by_item.get(item, {}).values():
                is_for_run = row.run <= event.last_run and event.workflow in (None, row.workflow)
                if is_for_run and now < event.expires and event.meta.items() <= meta.items():
                    yield event

    async def keep(self, send: SendByMeta, workflow: str | None, now: float) -> bool:
        """Return once it is saved, or False if a Gate took it in an earlier delivery. Raises `StoreError`."""
        key, last_run, expires = send.key, send.last_run, now + limits.KEPT_EVENT_HOURS * 3600
        async with self._changing:
            if key in self._events or await self._store.mark(TAKEN, key):
                return key in self._events
            event = KeptEvent(
                self._last_number + 1, key, send.meta, send.body, send.caller, workflow, last_run, expires
            )
            text = to_json(event)
            with trio.CancelScope(shield=True):  # it lands even if its sender goes
                crowded = self._crowded_out(event, len(text))
                await self._drop(crowded, "too many newer ones are kept", MarkRow(_KIND, key, None, text))
                self._add(event, len(text))
        return True

    async def expire(self, now: float) -> None:
        async with self._changing:
            if over := [event for event in self._events.values() if event.expires <= now]:
                await self._drop(over, f"it has waited for {limits.KEPT_EVENT_HOURS} hours")

    def _crowded_out(self, new: KeptEvent, size: int) -> list[KeptEvent]:
        alike = self._alike.get(digest(new.meta), {})
        going = dict(list(alike.items())[: max(len(alike) + 1 - limits.KEPT_EVENTS_ALIKE, 0)])
        excess = self._bytes + size - sum(map(self._sizes.__getitem__, going)) - limits.KEPT_EVENT_BYTES
        for key, event in self._events.items():
            if excess <= 0 and len(self._events) - len(going) < limits.KEPT_EVENTS:
                break
            if key not in going:
                going[key], excess = event, excess - self._sizes[key]
        return list(going.values())

    async def _drop(self, events: Sequence[KeptEvent], why: str, *writes: Write) -> None:
        """The log comes first, so that a kill cannot lose an event unsaid."""
        for event in events:
            if not await self._store.mark(TAKEN, event.key):
                said = (event.body["type"], to_json(event.meta).decode(), why)
                log.warning("the event %.100r for the meta %.300s has expired, and no Gate took it: %s", *said)
        await self._store.save([*(Delete(MarkRow, (_KIND, event.key)) for event in events), *writes])
        for event in events:
            del self._events[event.key]
            self._bytes -= self._sizes.pop(event.key)
            _discard(self._alike, digest(event.meta), event.key)
            for item in item_hashes(event.meta):
                _discard(self._by_item, item, event.key)

    def _add(self, event: KeptEvent, size: int) -> None:
        self._events[event.key], self._sizes[event.key] = event, size
        self._bytes, self._last_number = self._bytes + size, event.number
        rarest = min(item_hashes(event.meta), key=lambda item: len(self._by_item.get(item, ())))
        self._by_item.setdefault(rarest, {})[event.key] = event
        self._alike.setdefault(digest(event.meta), {})[event.key] = event


def _discard(groups: dict[K, dict[str, KeptEvent]], group: K, key: str) -> None:
    if groups.get(group, {}).pop(key, None) and not groups[group]:
        del groups[group]
