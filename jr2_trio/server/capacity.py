"""How many connections and feeds a server takes. Each is a file descriptor, which Sandboxes and the store need too."""

import resource
import sys
from contextlib import suppress

from jr2_trio.wire import limits


def allow_open_files() -> None:
    """Raise this process's limit, since a shell's usual 1,024 would be met long before jr2's own."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * limits.OPEN_FEEDS if hard == resource.RLIM_INFINITY else min(4 * limits.OPEN_FEEDS, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def most_connections() -> int:
    return _descriptors() * 5 // 8


def most_feeds(*, has_token: bool) -> int:
    """Feeds leave connections for other requests, and callers with no token leave feeds for those with one."""
    return _descriptors() // 2 if has_token else max(1, min(_descriptors() // 4, limits.OPEN_FEEDS // 2))


def _descriptors() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
