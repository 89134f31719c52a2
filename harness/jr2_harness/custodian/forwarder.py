"""A loopback port that leads to the Custodian's socket: tools take a proxy only as a host and a port."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import trio

from jr2_harness.serving import Address, connect, open_listener

Watch = Callable[[bytes], None]
"""Is shown each piece that the far end sends."""


async def forward(
    listen: Address,
    target: Address,
    watch: Watch | None = None,
    *,
    task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED,
) -> NoReturn:
    """Join each connection at `listen` to a new one at `target`. `nursery.start` returns the real address."""
    async with open_listener(listen) as (listener, bound):
        task_status.started(bound)
        await trio.serve_listeners(partial(_join, target, watch), [listener])


async def forward_host_port(
    authority: str, proxy: Address, *, task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED
) -> NoReturn:
    """Make a port of the machine's loopback answer on the Sandbox's own, where no tool would ask a proxy for it."""

    async def tunnel(near: trio.SocketStream) -> None:
        with suppress(OSError, trio.BrokenResourceError):
            async with await connect(proxy) as far:
                await far.send_all(f"CONNECT {authority} HTTP/1.1\r\nhost: {authority}\r\n\r\n".encode())
                head = b""
                while not head.endswith(b"\r\n\r\n") and (byte := await far.receive_some(1)):
                    head += byte
                if head.startswith(b"HTTP/1.1 200"):
                    await splice(near, far)

    async with open_listener(f"http://{authority.replace('localhost', '127.0.0.1')}") as (listener, bound):
        task_status.started(bound)
        await trio.serve_listeners(tunnel, [listener])


async def _join(target: Address, watch: Watch | None, near: trio.SocketStream) -> None:
    with suppress(OSError):
        async with await connect(target) as far:
            await splice(near, far, watch)


async def splice(one: trio.abc.Stream, other: trio.abc.Stream, watch: Watch | None = None) -> None:
    """Copy bytes both ways until both ends have finished, or either breaks."""

    async def copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
        try:
            async for data in source:
                if watch and source is other:
                    watch(bytes(data))
                await sink.send_all(data)
            if isinstance(sink, trio.abc.HalfCloseableStream):
                await sink.send_eof()
                return
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(copy, one, other)
        nursery.start_soon(copy, other, one)
