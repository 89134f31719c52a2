"""Handing a secret link to this user's browser.

Every user of a machine can read a program's arguments. So the browser is given a port on loopback, which redirects to
the link, and only for a connection that the kernel says is this user's. A private file would not do: a Snap, and a
browser outside WSL or at the other end of a remote editor, cannot open one.
"""

import os
import secrets
import socket
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path

import httpx
import trio

_CONNECTIONS = Path("/proc/net/tcp")
_ESTABLISHED = "01"
_PATIENCE = 30


async def open_address(address: str) -> bool:
    """False if there is no browser."""
    return await trio.to_thread.run_sync(webbrowser.open, address, abandon_on_cancel=True)


async def open_secret_link(link: str) -> bool:
    """False if no browser has taken it."""
    if sys.platform == "darwin" and "BROWSER" not in os.environ:
        return await open_address(link)  # it goes through a pipe to osascript
    if not os.access(_CONNECTIONS, os.R_OK):
        return False
    path, taken = f"/{secrets.token_urlsafe(16)}", trio.Event()

    async def answer(stream: trio.SocketStream) -> None:
        with suppress(OSError, trio.BrokenResourceError):
            if not (await stream.receive_some()).startswith(f"GET {path} ".encode()):
                await stream.send_all(_reply("404 Not Found"))
            elif _user_of(stream) not in (os.geteuid(), 0):  # WSL's relay is root's, and root can read anything
                await stream.send_all(_reply("403 Forbidden"))
            else:
                await stream.send_all(_reply("303 See Other", f"location: {httpx.URL(link)}"))
                taken.set()
                nursery.cancel_scope.cancel()

    with trio.move_on_after(_PATIENCE):
        async with trio.open_nursery() as nursery:
            listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
            await nursery.start(trio.serve_listeners, answer, listeners)
            if not await open_address(f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}{path}"):
                nursery.cancel_scope.cancel()
    return taken.is_set()


def _reply(status: str, *headers: str) -> bytes:
    lines = [f"HTTP/1.1 {status}", *headers, "cache-control: no-store", "content-length: 0", "connection: close"]
    return "\r\n".join([*lines, "", ""]).encode()


def _user_of(stream: trio.SocketStream) -> int | None:
    """Who owns the other end. A socket that is closing is listed as root's, so it counts as nobody's."""
    ends = [_as_listed(*stream.socket.getpeername()), _as_listed(*stream.socket.getsockname())]
    rows = map(str.split, _CONNECTIONS.read_text().splitlines())
    return next((int(row[7]) for row in rows if row[1:4] == [*ends, _ESTABLISHED]), None)


def _as_listed(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
