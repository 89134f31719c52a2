"""Which names a port on loopback answers to.

A web page can have its own name resolve to 127.0.0.1, and a browser then lets it read the answers. It cannot change the
`Host` header, so a name that nobody listed is refused.
"""

import ipaddress
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from werkzeug.sansio.request import Request

from jr2_trio.wire.errors import Forbidden


def check_host(request: Request, allowed: Callable[[], Sequence[str]]) -> None:
    server = _address(request.server[0]) if request.server else None
    if server is None or not (getattr(server, "ipv4_mapped", None) or server).is_loopback:
        return
    name = re.sub(r":[0-9]*$", "", request.headers.get("host", "")).lower().removesuffix(".")
    if name in ("", "localhost") or name.endswith(".localhost") or _address(name.strip("[]")) or name in allowed():
        return
    raise Forbidden(f"this port does not answer to the name {name!r:.100}. List it in Config(allowed_hosts=[...]).")


@lru_cache(maxsize=64)
def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
