"""Sockets to listen on.

A socket is bound apart from serving it, so that a port in use is known before any run is restored, and so
that a request that comes during start-up waits instead of failing.
"""

import errno
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jr2_trio.wire import limits
from jr2_trio.wire.errors import Jr2Error

_BACKLOG = 1024


def listen_tcp(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Jr2Error(f"port {port} is in use on {host}. Stop what has it, or choose another port") from None
        raise Jr2Error(f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # The kernel then drops a reader that stopped reading, which no write would ever find out.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limits.STALLED_READER_SECONDS * 1000)
    return listener


def url_of(listener: socket.socket) -> str:
    """How a program on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def listen_unix(path: Path) -> Iterator[socket.socket]:
    """A socket that only this user can open. It replaces any other there, so hold the store's lock first."""
    from jr2_harness.serving.addresses import short_path  # `jr2 serve` takes its port before any slow import.

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with closing(socket.socket(socket.AF_UNIX)) as listener:
        with short_path(path) as name:
            listener.bind(name)
        try:
            path.chmod(0o600)
            listener.listen(_BACKLOG)
            yield listener
        finally:
            path.unlink(missing_ok=True)
