"""Connections to one server that are kept from one request to the next."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import trio

from .connection import H11Connection

_KEPT_SECONDS = 4  # many servers close an idle connection after 5
_MOST_KEPT = 64


class KeptConnections:
    """The server may close one just as it is taken, so this is only for requests that their sender would repeat."""

    def __init__(self) -> None:
        self.closed = False
        self._idle: deque[tuple[float, H11Connection]] = deque()

    async def lend(self, connect: Callable[[], Awaitable[trio.abc.Stream]]) -> AbstractContextManager[H11Connection]:
        """One that was kept, or a new one. After the block it is closed, unless its answer was read to the end."""
        return self._lent(self._take() or H11Connection(await connect(), serving=False))

    def close(self) -> None:
        self.closed = True
        self._close_older_than(float("inf"))

    def _take(self) -> H11Connection | None:
        self._close_older_than(trio.current_time() - _KEPT_SECONDS)
        while self._idle:
            _, connection = self._idle.pop()
            if connection.is_quiet():
                return connection
            connection.close()
        return None

    @contextmanager
    def _lent(self, connection: H11Connection) -> Iterator[H11Connection]:
        try:
            yield connection
        finally:
            if not self.closed and len(self._idle) < _MOST_KEPT and connection.reuse():
                self._idle.append((trio.current_time(), connection))
            else:
                connection.close()

    def _close_older_than(self, moment: float) -> None:
        while self._idle and self._idle[0][0] < moment:
            self._idle.popleft()[1].close()
