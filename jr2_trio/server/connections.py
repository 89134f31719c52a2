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

from .app import build_app
from .calls import ServerContext
from .routes import Route

log = logging.getLogger("jr2.server")

_GRACE_SECONDS = 1
# Longer than clients and proxies keep a connection, so that none reuses one just as it closes.
_IDLE_SECONDS = 75


async def serve(
    context: ServerContext,
    routes: Sequence[Route],
    listener: socket.socket,
    *,
    until: Callable[[], Awaitable[None]] = trio.sleep_forever,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled, or until `until` returns; requests under way then get a moment to finish."""
    connections = _Connections(ASGIWrapper(build_app(context, routes)))
    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    async with trio.open_nursery() as handlers:
        try:
            async with trio.open_nursery() as accepting:
                accept = partial(trio.serve_listeners, handler_nursery=handlers)
                accepting.start_soon(accept, connections.handle, listeners)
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
        self._config.keep_alive_timeout = _IDLE_SECONDS
        self._config.keep_alive_max_requests = 2**31
        self._open: set[trio.SocketStream] = set()
        self._one_closed = trio.lowlevel.ParkingLot()

    async def handle(self, stream: trio.SocketStream) -> None:
        self._open.add(stream)
        try:
            await _Connection(self._app, self._config, self._context, ConnectionState({}), cast(Any, stream)).run()
        except* Exception as group:
            log.debug("a connection was dropped", exc_info=group)
        finally:
            self._open.remove(stream)
            self._one_closed.unpark_all()

    async def wait_finished(self) -> None:
        """Close each connection once it is idle, and return when none is left."""
        await self._context.terminated.set()
        while self._open:
            await self._one_closed.park()

    def cut(self) -> None:
        for stream in self._open:
            stream.socket.close()


class _Connection(TCPServer):
    """Hypercorn's own, with two changes.

    It takes no lock for a write that need not wait, or for its idle timer, which cost a dozen turns of the loop on
    each request. And once its client has gone, it does not keep the socket until that timer ends.
    """

    _idle: trio.CancelScope | None = None
    _client_left = False

    async def _read_data(self) -> None:
        await super()._read_data()
        self._client_left = True
        await self._set_idle(False)

    async def protocol_send(self, event: Event) -> None:
        if isinstance(event, Updated):
            await self._set_idle(event.idle)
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

    async def _set_idle(self, is_idle: bool) -> None:
        async def close_in_time(scope: trio.CancelScope) -> None:
            with scope:
                await self._idle_timeout()

        if self._idle is None:  # until its first request, a connection is watched by hypercorn
            await self.idle_task.stop()
        else:
            self._idle.cancel()
        self._idle = trio.CancelScope()
        if is_idle and not self._client_left:
            self._task_group.spawn(close_in_time, self._idle)
