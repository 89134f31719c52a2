"""The diagrams that a server has drawn lately."""

import hashlib
from collections.abc import Sequence

import trio

from jr2_trio.wire.docs import MachineDoc
from jr2_trio.wire.errors import Conflict

_KEPT = 64


class Diagrams:
    """Anybody may ask for one, so only one is laid out at a time, and a failure is remembered too."""

    def __init__(self) -> None:
        self._drawn: dict[bytes, str | Conflict] = {}
        self._turn = trio.Lock()

    async def svg(self, doc: MachineDoc, folded: Sequence[str]) -> str:
        from jr2_trio.analysis.diagram.figure import Picture
        from jr2_trio.analysis.diagram.process import draw_svg

        picture = Picture(doc=doc, folded=sorted(folded), styled=False)
        key = hashlib.sha256(picture.model_dump_json().encode()).digest()
        if key not in self._drawn:
            async with self._turn:
                try:
                    self._drawn[key] = self._drawn.get(key) or await draw_svg(picture)
                except Conflict as failure:
                    self._drawn[key] = failure
        drawn = self._drawn[key] = self._drawn.pop(key)  # the latest used is last
        if len(self._drawn) > _KEPT:
            del self._drawn[next(iter(self._drawn))]
        if isinstance(drawn, Conflict):
            raise Conflict(str(drawn))
        return drawn
