"""The work queue of a controller. A key is never worked on twice at once, and no wake-up is lost."""

import logging
import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

from jr2_trio.cluster.errors import ApiError, ClusterError

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_LONGEST_RETRY = 30


@dataclass(slots=True)
class _Entry:
    woken: trio.Event = field(default_factory=trio.Event)
    failures: int = 0


class WorkQueue(Generic[K]):
    """`reconcile(key)` returns the seconds after which to look again unasked, or None.

    If it raises, it is tried again after 1 s, doubling to 30 s.
    """

    def __init__(self, reconcile: Callable[[K], Awaitable[float | None]], *, workers: int) -> None:
        self._reconcile = reconcile
        self._workers = trio.CapacityLimiter(workers)
        self._entries: dict[K, _Entry] = {}
        self._add, self._added = trio.open_memory_channel[K](math.inf)

    def wake(self, key: K) -> None:
        if entry := self._entries.get(key):
            entry.woken.set()
        else:
            self._entries[key] = _Entry()
            self._add.send_nowait(key)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            async for key in self._added:
                nursery.start_soon(self._tend, key, name=str(key))

    async def _tend(self, key: K) -> None:
        entry = self._entries[key]
        while True:
            async with self._workers:
                entry.woken = trio.Event()
                pause = await self._attempt(key, entry)
            if pause is None and not entry.woken.is_set():
                del self._entries[key]
                return
            with trio.move_on_after(max(pause or 0, 0)):
                await entry.woken.wait()

    async def _attempt(self, key: K, entry: _Entry) -> float | None:
        try:
            pause = await self._reconcile(key)
        except ClusterError as error:
            # A conflict only says that our copy is behind; the event that brings the news wakes the key.
            if not (isinstance(error, ApiError) and error.status == 409):
                log.warning("%s: %s", key, error)
        except Exception:
            log.exception("%s: a defect in the controller", key)
        else:
            entry.failures = 0
            return pause
        entry.failures += 1
        return float(min(2 ** (entry.failures - 1), _LONGEST_RETRY))
