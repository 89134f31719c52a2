"""The diagrams that a server has drawn lately."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import trio

from jr2_trio.analysis.diagram.figure import Picture
from jr2_trio.analysis.diagram.process import draw_svg
from jr2_trio.wire.docs import MachineDoc
from jr2_trio.wire.errors import Conflict

_KEPT = 64
_FAILURE_SECONDS = 60


class _Drawn(NamedTuple):
    result: str | Conflict
    until: float = math.inf


class Diagrams:
    """Anybody may ask for one, so only one is laid out at a time, and a failure is remembered for a while."""

    def __init__(self) -> None:
        self._drawn: dict[bytes, _Drawn] = {}
        self._turn = trio.Lock()

    async def svg(self, doc: MachineDoc, folded: Sequence[str]) -> str:
        picture = Picture(doc=doc, folded=sorted(folded), styled=False)
        key = hashlib.sha256(picture.model_dump_json().encode()).digest()
        if not self._has(key):
            async with self._turn:
                try:
                    if not self._has(key):
                        self._drawn[key] = _Drawn(await draw_svg(picture))
                except Conflict as failure:  # the machine may only have been busy
                    self._drawn[key] = _Drawn(failure, trio.current_time() + _FAILURE_SECONDS)
        drawn = self._drawn[key] = self._drawn.pop(key)  # the latest used is last
        if len(self._drawn) > _KEPT:
            del self._drawn[next(iter(self._drawn))]
        if isinstance(drawn.result, Conflict):
            raise Conflict(str(drawn.result))
        return drawn.result

    def _has(self, key: bytes) -> bool:
        return key in self._drawn and trio.current_time() < self._drawn[key].until
