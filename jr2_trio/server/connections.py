"""Accepting connections, with hypercorn's protocol on each.

This stands in for `hypercorn.trio.serve`, under which one malformed request can raise through the whole server,
and one reader that stopped reading can hold up its end, since writes are shielded.
"""

import logging
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Event, RawData, Updated
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from .app import Application
from .calls import ServerContext
from .capacity import most_connections
from .routes import Route

log = logging.getLogger("jr2.server")

_GRACE_SECONDS = 1
# Longer than clients and proxies keep a connection, so that none reuses one just as it closes.
_IDLE_SECONDS = 75
_TOO_MANY = b'{"error":"this server has all the connections that it can take. Ask again."}'
_REFUSAL = (
    b"HTTP/1.1 503 \r\ncontent-type: application/json\r\nretry-after: 1\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_TOO_MANY), _TOO_MANY)
)


async def serve(
    context: ServerContext,
    routes: Sequence[Route],
    listener: socket.socket,
    *,
    until: Callable[[], Awaitable[None]] = trio.sleep_forever,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled, or until `until` returns; requests under way then get a moment to finish."""
    connections = _Connections(ASGIWrapper(Application(context, routes)))
    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    async with trio.open_nursery() as handlers:
        try:
            async with trio.open_nursery() as accepting:
                accept = partial(trio.serve_listeners, handler_nursery=handlers)
                accepting.start_soon(accept, connections.handle, listeners)
                accepting.start_soon(connections.drop_long_idle)
                task_status.started()
                await until()
                accepting.cancel_scope.cancel()
            with trio.move_on_after(_GRACE_SECONDS):
                await connections.wait_finished()
        finally:
            connections.cut()
            handlers.cancel_scope.cancel()


class _Connections:
    def __init__(self, app: ASGIWrapper) -> None:
        self._app = app
        self._context = WorkerContext(max_requests=None)
        self._config = Config()
        self._config.errorlog = log
        self._config.include_server_header = False
        self._config.keep_alive_max_requests = 2**31
        self._open: set[trio.SocketStream] = set()
        self._idle: dict[trio.SocketStream, float] = {}
        """Those with no request under way and since when, the longest idle first."""
        self._one_closed = trio.lowlevel.ParkingLot()

    async def handle(self, stream: trio.SocketStream) -> None:
        if len(self._open) >= most_connections() and not self._drop_one_idle():
            with suppress(OSError):
                os.write(stream.socket.fileno(), _REFUSAL)
                os.read(stream.socket.fileno(), 2**16)  # Unread data would make the close a reset.
            return stream.socket.close()
        self._open.add(stream)
        self._note_idle(stream, True)
        try:
            connection = _Connection(self._app, self._config, self._context, ConnectionState({}), cast(Any, stream))
            connection.on_idle = partial(self._note_idle, stream)
            await connection.run()
        except* Exception as group:
            log.debug("a connection was dropped", exc_info=group)
        finally:
            self._open.discard(stream)
            self._idle.pop(stream, None)
            self._one_closed.unpark_all()

    def _note_idle(self, stream: trio.SocketStream, is_idle: bool) -> None:
        self._idle.pop(stream, None)
        if is_idle and stream in self._open:
            self._idle[stream] = trio.current_time()
            if self._context.terminated.is_set():
                self._drop_one_idle()

    def _drop_one_idle(self) -> bool:
        """So that connections which ask nothing cannot keep out one that brings a cancel."""
        if (stream := next(iter(self._idle), None)) is not None:
            del self._idle[stream]
            self._open.remove(stream)
            stream.socket.close()
        return stream is not None

    async def drop_long_idle(self) -> None:
        while True:
            while self._idle and next(iter(self._idle.values())) + _IDLE_SECONDS <= trio.current_time():
                self._drop_one_idle()
            await trio.sleep_until(next(iter(self._idle.values()), trio.current_time()) + _IDLE_SECONDS)

    async def wait_finished(self) -> None:
        """Close each connection once it is idle, and return when none is left."""
        await self._context.terminated.set()
        while self._idle:
            self._drop_one_idle()
        while self._open:
            await self._one_closed.park()

    def cut(self) -> None:
        for stream in self._open:
            stream.socket.close()


class _Connection(TCPServer):
    """Hypercorn's own, with two changes.

    It takes no lock for a write that need not wait, and starts no idle timer after each request. Those cost a dozen
    turns of the loop, and the timer kept the socket of a client that had gone.
    """

    on_idle: Callable[[bool], None]

    async def _idle_timeout(self) -> None:
        """`_Connections` drops those that are idle."""

    async def protocol_send(self, event: Event) -> None:
        if isinstance(event, Updated):
            self.on_idle(event.idle)
        elif not isinstance(event, RawData):
            await super().protocol_send(event)
        else:
            # Hypercorn answers a cancelled request with a 500, which its client would not repeat.
            await trio.lowlevel.checkpoint_if_cancelled()
            if rest := self._send_nowait(event.data):
                await super().protocol_send(RawData(rest))

    def _send_nowait(self, data: bytes) -> bytes:
        """Returns what the socket did not take. A broken one takes nothing."""
        if data and not self.send_lock.locked():
            with suppress(OSError):
                return data[os.write(cast(Any, self.stream).socket.fileno(), data) :]
        return data
