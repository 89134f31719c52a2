"""One request and its answer, over hypercorn's ASGI calls.

- Routing sees the path as it was sent, so an encoded `/` in a name cannot reach another route.
- A body is read only when its handler asks, so a refused request is never held in memory.
- A handler is never cancelled by its client's leaving; only a feed is.
- Whatever the handler left unread is discarded, and hypercorn's clean-up after an answer is never cancelled.
  Without either, the next request on the connection hangs.
- An answer has no time limit.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit

import trio
from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable, HTTPScope
from werkzeug.datastructures import Headers
from werkzeug.sansio.request import Request

from jr2_trio.wire.errors import BadRequest

from .responses import StreamedResponse, WholeResponse

# A client may send all of its body before it reads a refusal. Closing sooner would reset the connection.
_LINGER_SECONDS = 5


class Exchange:
    wait_lapsed: Callable[[], Awaitable[None]]
    """Returns once the caller may no longer have the answer, which then ends."""

    def __init__(self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        self._receive, self._send = receive, send
        self._body_ended = self._client_left = False
        self.held = AsyncExitStack()
        """What a handler opened for its answer; closed once that is sent."""
        target = scope["raw_path"].decode("ascii")
        self.request = Request(
            method=scope["method"],
            scheme=scope["scheme"],
            server=scope["server"],
            root_path="",
            path=target if target.startswith("/") else _path_of(target),
            query_string=scope["query_string"],
            headers=Headers([(name.decode("latin1"), value.decode("latin1")) for name, value in scope["headers"]]),
            remote_addr=None,
        )

    async def run(self, handle: Callable[[Self], Awaitable[WholeResponse | StreamedResponse]]) -> None:
        async with self.held:
            await self._answer(await handle(self))
        await self._finish()

    async def receive_some(self) -> bytes:
        """The next piece of the body; empty at its end."""
        while not self._body_ended:
            piece = await self._next()
            if self._client_left:
                raise BadRequest("the connection closed before the body ended")
            if piece:
                return piece
        return b""

    async def _next(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            self._body_ended = self._client_left = True
            return b""
        self._body_ended = not message["more_body"]
        return message["body"]

    async def _answer(self, response: WholeResponse | StreamedResponse) -> None:
        headers = [(name.encode(), value.encode()) for name, value in response.headers.items()]
        if isinstance(response, WholeResponse) and response.status != HTTPStatus.NO_CONTENT:
            headers.append((b"content-length", b"%d" % len(response.body)))
        await self._send(
            {"type": "http.response.start", "status": response.status, "headers": headers, "trailers": False}
        )
        if isinstance(response, WholeResponse):
            await self._write(response.body)
        elif self.request.method != "HEAD":
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._cancel_when_client_leaves, nursery.cancel_scope)
                nursery.start_soon(self._cancel_when_lapsed, nursery.cancel_scope)
                await response.pour(self._write)
                nursery.cancel_scope.cancel()

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _finish(self) -> None:
        if not self._body_ended:
            with trio.move_on_after(_LINGER_SECONDS):
                while not self._body_ended:
                    await self._next()
        if self._client_left:
            return
        if self._body_ended:
            await self._write(b"", last=True)
            return
        # Hypercorn now closes the connection, and says so on the queue that the body is still filling.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._cancel_when_client_leaves, trio.CancelScope())
            await self._write(b"", last=True)
            nursery.cancel_scope.cancel()

    async def _cancel_when_lapsed(self, scope: trio.CancelScope) -> None:
        await self.wait_lapsed()
        scope.cancel()

    async def _cancel_when_client_leaves(self, scope: trio.CancelScope) -> None:
        while not self._client_left:
            await self._next()
        scope.cancel()


def _path_of(url: str) -> str:
    """The path of a request that names a whole URL, as one sent through a proxy may."""
    try:
        return urlsplit(url).path or "/"
    except ValueError:
        return "/*"
