"""The limit on how many local Sandboxes work at once. The rest wait, oldest first."""

from collections.abc import Callable
from dataclasses import dataclass, field

import trio


@dataclass(slots=True)
class _Ticket:
    rank: float
    called: trio.Event = field(default_factory=trio.Event)


class Seats:
    def __init__(self, limit: Callable[[], int]) -> None:
        self.limit = limit
        self._taken: set[str] = set()
        self._waiting: dict[str, _Ticket] = {}
        self._demand = trio.Event()

    def ask(self, name: str, rank: float) -> bool:
        """Take a seat, or a place in the line; true if it has a seat. The lowest rank is served first."""
        if name not in self._taken:
            self._waiting.setdefault(name, _Ticket(rank))
            self.call_next()
        return name in self._taken

    def is_waiting(self, name: str) -> bool:
        return name in self._waiting

    @property
    def in_demand(self) -> bool:
        return bool(self._waiting)

    async def wait_called(self, name: str) -> None:
        """Return once `name` is out of the line, with a seat or because it left."""
        if ticket := self._waiting.get(name):
            await ticket.called.wait()

    async def wait_demand(self) -> None:
        """Return once some Sandbox is waiting."""
        while not self._waiting:
            await self._demand.wait()

    def keep(self, name: str) -> None:
        """Count a Sandbox that is already working, whatever the limit."""
        self._taken.add(name)

    def leave(self, name: str) -> None:
        self._taken.discard(name)
        if ticket := self._waiting.pop(name, None):
            ticket.called.set()
        self.call_next()

    def call_next(self) -> None:
        while self._waiting and len(self._taken) < self.limit():
            name = min(self._waiting, key=lambda name: self._waiting[name].rank)
            self._taken.add(name)
            self._waiting.pop(name).called.set()
        if self._waiting:
            self._demand.set()
            self._demand = trio.Event()
