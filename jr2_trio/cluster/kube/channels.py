"""Port-forward and exec, over the API server's WebSocket channels.

Every message is one byte that names a channel, then that channel's data.
"""

import json
import logging
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from functools import partial
from urllib.parse import urlencode

import httpx
import trio
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    HandshakeError,
    WebSocketConnection,
    wrap_client_stream,
)

from jr2_trio.cluster.errors import ApiError, ClusterError
from jr2_trio.cluster.kube.api import Kube, refusal_reason
from jr2_trio.cluster.kube.kinds import POD
from jr2_trio.cluster.kube.tunnel import open_stream

log = logging.getLogger(__name__)

_FORWARDED_DATA = b"\x00"
_HANDSHAKE_SECONDS = 10


class Channel(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    STATUS = 3
    RESIZE = 4
    CLOSE = 255


@asynccontextmanager
async def sole_error_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery whose one failure comes out as itself, so that callers can catch a `ClusterError`."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__


@asynccontextmanager
async def _open_socket(kube: Kube, path: str, query: str, protocol: str) -> AsyncIterator[WebSocketConnection]:
    access, server = kube.access, httpx.URL(kube.access.server)
    headers = [(name.encode(), value.encode()) for name, value in (await kube.headers()).items()]
    secure = server.scheme == "https"
    stream: trio.SocketStream | trio.SSLStream[trio.SocketStream]
    try:
        with trio.fail_after(_HANDSHAKE_SECONDS):
            stream = await open_stream(server.host, server.port or (443 if secure else 80), access.proxy)
    except (OSError, trio.TooSlowError) as error:
        raise kube.unreachable(str(error) or "the connection timed out") from None
    if secure:
        name = access.server_name or server.host
        stream = trio.SSLStream(stream, access.tls, server_hostname=name, https_compatible=True)
    try:
        async with sole_error_nursery() as nursery:
            with trio.move_on_after(_HANDSHAKE_SECONDS) as handshake:
                socket = await wrap_client_stream(
                    nursery,
                    stream,
                    server.netloc.decode(),
                    f"{server.path.rstrip('/')}{path}?{query}",
                    subprotocols=[protocol],
                    extra_headers=headers,
                    receive_buffer_size=2**16,
                )
            if handshake.cancelled_caught:
                raise kube.unreachable("the WebSocket handshake timed out")
            yield socket
            nursery.cancel_scope.cancel()
    except ConnectionRejected as error:
        raise ApiError(error.status_code, refusal_reason(error.body or b""), f"open {path}") from None
    except HandshakeError as error:
        raise kube.unreachable(error) from None
    finally:
        await trio.aclose_forcefully(stream)


async def _receive(socket: WebSocketConnection) -> bytes | None:
    try:
        message = await socket.get_message()
    except ConnectionClosed:
        return None
    return message if isinstance(message, bytes) else message.encode()


@asynccontextmanager
async def open_port_forward(
    kube: Kube, namespace: str, find_pod: Callable[[], Awaitable[str]], port: int
) -> AsyncIterator[int]:
    """Yields a loopback port. Each connection finds the pod afresh, so a replaced pod is followed."""

    async def forward(local: trio.SocketStream) -> None:
        try:
            path = POD.path(namespace, await find_pod(), "portforward")
            async with _open_socket(kube, path, f"ports={port}", "v4.channel.k8s.io") as socket:
                await _relay(local, socket)
        except ClusterError as error:
            log.warning("%s", error)

    async with sole_error_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, forward, 0, host="127.0.0.1"))
        yield listeners[0].socket.getsockname()[1]
        nursery.cancel_scope.cancel()


async def _relay(local: trio.SocketStream, socket: WebSocketConnection) -> None:
    async def upload() -> None:
        with suppress(trio.BrokenResourceError, ConnectionClosed):
            async for data in local:
                await socket.send_message(_FORWARDED_DATA + data)
        nursery.cancel_scope.cancel()

    for _channel in ("data", "error"):  # each opens by repeating the port number
        await _receive(socket)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(upload)
        with suppress(trio.BrokenResourceError):
            while (message := await _receive(socket)) and message.startswith(_FORWARDED_DATA):
                await local.send_all(message[1:])
        nursery.cancel_scope.cancel()


async def execute(
    kube: Kube,
    namespace: str,
    pod: str,
    container: str,
    argv: Sequence[str],
    *,
    write: Callable[[Channel, bytes], Awaitable[None]],
    stdin: AsyncIterable[bytes] | None = None,
    sizes: AsyncIterable[tuple[int, int]] | None = None,
) -> int:
    """Run a program in a container and return its exit code. With `sizes` (columns, rows) it has a terminal."""
    options = {"stdin": stdin is not None, "stdout": True, "stderr": sizes is None, "tty": sizes is not None}
    query = urlencode({"container": container, "command": argv, **options}, doseq=True)

    async def send_input(stdin: AsyncIterable[bytes]) -> None:
        with suppress(ConnectionClosed):
            async for data in stdin:
                await socket.send_message(bytes([Channel.STDIN]) + data)
            await socket.send_message(bytes([Channel.CLOSE, Channel.STDIN]))

    async def send_sizes(sizes: AsyncIterable[tuple[int, int]]) -> None:
        with suppress(ConnectionClosed):
            async for columns, rows in sizes:
                size = json.dumps({"Width": columns, "Height": rows})
                await socket.send_message(bytes([Channel.RESIZE]) + size.encode())

    status = b""
    async with (
        _open_socket(kube, POD.path(namespace, pod, "exec"), query, "v5.channel.k8s.io") as socket,
        sole_error_nursery() as nursery,
    ):
        if stdin is not None:
            nursery.start_soon(send_input, stdin)
        if sizes is not None:
            nursery.start_soon(send_sizes, sizes)
        while (message := await _receive(socket)) is not None:
            if message[:1] == bytes([Channel.STATUS]):
                status += message[1:]
            elif message[1:]:
                await write(Channel(message[0]), message[1:])
        nursery.cancel_scope.cancel()
    return _exit_code(status, pod)


def _exit_code(status: bytes, pod: str) -> int:
    if not status:
        raise ClusterError(f"The connection to {pod} was lost before the program ended.")
    result = json.loads(status)
    if result["status"] == "Success":
        return 0
    for cause in result.get("details", {}).get("causes", []):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise ClusterError(f"Cannot run the program in {pod}: {result['message']}")
