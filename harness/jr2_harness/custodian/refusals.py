"""The hosts that the egress list has refused. Tools such as pip hide the proxy's reason, so jr2 gives it itself."""

import re
import time
from collections.abc import Sequence

_REFUSAL = re.compile(rb"HTTP/1\.1 403 jr2: ([\w.:\[\]-]{1,270}) is not in the egress list")
_MOST_KEPT = 32


class RefusedHosts:
    def __init__(self) -> None:
        self._last_refused: dict[str, float] = {}

    def notice(self, answer: bytes) -> None:
        """Takes each piece that the Custodian sends through the forwarder."""
        if refusal := _REFUSAL.match(answer):
            self._last_refused.pop(host := refusal[1].decode(), None)
            self._last_refused[host] = time.time()
            if len(self._last_refused) > _MOST_KEPT:
                del self._last_refused[next(iter(self._last_refused))]

    def since(self, started: float) -> list[str]:
        return [host for host, at in self._last_refused.items() if at >= started]


def refusal_note(hosts: Sequence[str]) -> str:
    return (
        f"[jr2 refused a connection to {', '.join(hosts)}: not in the egress list. "
        "Only a person can allow it, with Config(egress=[...]) and any workspace(egress=[...]).]"
    )
