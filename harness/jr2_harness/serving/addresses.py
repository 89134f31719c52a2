"""Listening on, and connecting to, a Unix socket or a TCP port."""

import fcntl
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import trio

Address = str
"""`unix:/absolute/path`, or `http://host:port`."""

_UNIX = "unix:"
_DESCRIPTORS = "/proc/self/fd"
_LONGEST_SOCKET_PATH = 100  # the kernel's limit is 107 bytes on Linux and 103 on macOS
_CONNECT_SECONDS = 6  # long enough for a name look-up to be tried twice


class AddressInUse(OSError):
    """A live process already serves this socket."""


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """A name for the socket at `path` that fits the kernel's limit, good until the block ends."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    if not os.path.isdir(_DESCRIPTORS):
        # Not under TMPDIR, which on macOS is itself too long.
        with tempfile.TemporaryDirectory(prefix="jr2-", dir="/tmp") as private:
            os.symlink(os.path.abspath(path.parent), f"{private}/to")
            yield f"{private}/to/{path.name}"
        return
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"{_DESCRIPTORS}/{folder}/{path.name}"
    finally:
        os.close(folder)


async def connect(address: Address) -> trio.SocketStream:
    """Raises `OSError` if nothing answers there."""
    if not address.startswith(_UNIX):
        return await _connect_tcp(address)
    with short_path(Path(address.removeprefix(_UNIX))) as path:
        return await trio.open_unix_socket(path)


async def _connect_tcp(address: Address) -> trio.SocketStream:
    """A deleted pod's address may go silent, with no reset. That must not cost a long poll's whole wait."""
    with trio.move_on_after(_CONNECT_SECONDS):
        stream = await trio.open_tcp_stream(*_host_and_port(address))
        if sys.platform == "linux":
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            for option, value in ((socket.TCP_KEEPIDLE, 3), (socket.TCP_KEEPINTVL, 1), (socket.TCP_KEEPCNT, 5)):
                stream.setsockopt(socket.IPPROTO_TCP, option, value)
        return stream
    raise TimeoutError(f"{address} did not answer in {_CONNECT_SECONDS} s")


@asynccontextmanager
async def open_listener(address: Address) -> AsyncIterator[tuple[trio.SocketListener, Address]]:
    """The listener and its address, in which a port of 0 has become the real one."""
    with ExitStack() as stack:
        if address.startswith(_UNIX):
            listening = stack.enter_context(_claimed(Path(address.removeprefix(_UNIX))))
        else:
            host, port = _host_and_port(address)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listening = stack.enter_context(socket.create_server((host, port), family=family, backlog=1024))
            address = f"{address.rpartition(':')[0]}:{listening.getsockname()[1]}"
        async with trio.SocketListener(trio.socket.from_stdlib_socket(listening)) as listener:
            yield listener, address


@contextmanager
def _claimed(path: Path) -> Iterator[socket.socket]:
    # A socket file outlives a killed server, so only a lock tells a stale one from a live one.
    with open(f"{path}.lock", "a") as lock, socket.socket(socket.AF_UNIX) as listening:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AddressInUse(f"another process is serving {path}") from None
        path.unlink(missing_ok=True)
        with short_path(path) as name:
            listening.bind(name)
        path.chmod(0o600)  # before listen(), so nobody can connect in between
        listening.listen(1024)
        try:
            yield listening
        finally:
            path.unlink(missing_ok=True)


def _host_and_port(address: Address) -> tuple[str, int]:
    url = urlsplit(address)
    if url.scheme != "http" or url.hostname is None:
        raise ValueError(f"{address!r} is not an address. Give unix:/path or http://host:port.")
    return url.hostname, 80 if url.port is None else url.port
