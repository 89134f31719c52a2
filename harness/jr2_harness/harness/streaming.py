"""Text that is still being written, for whoever watches. It is kept only in memory, and only the latest of it."""

from collections import deque
from collections.abc import Callable

import trio

from jr2_harness.protocol.turns import Streamed, StreamKind

from .providers.messages import Draft, well_formed

_KEPT = 64 * 1024
_SAMPLE_EVERY = 0.1


class Stream:
    def __init__(self) -> None:
        self.count = 0
        self._pieces: deque[Streamed] = deque()
        self._size = 0

    def add(self, kind: StreamKind, text: str, offset: int) -> None:
        self.count += 1
        self._pieces.append(Streamed(number=self.count, offset=offset, kind=kind, text=text))
        self._size += len(text)
        while self._size - len(self._pieces[0].text) >= _KEPT:
            self._size -= len(self._pieces.popleft().text)

    def between(self, seen: int, first: int, last: int) -> tuple[Streamed, ...]:
        """The pieces after number `seen` that came at those offsets."""
        unseen = self.count - (seen if seen <= self.count else 0)  # a higher number is an earlier process's
        pieces = (self._pieces[-back] for back in range(min(unseen, len(self._pieces)), 0, -1))
        return tuple(piece for piece in pieces if first <= piece.offset <= last)


async def show_as_it_grows(
    draft: Callable[[], Draft], show: Callable[[StreamKind, str], None], scope: trio.CancelScope
) -> None:
    """Looking at a reply now and then costs nothing for each token. Its end is left to its record."""
    current, shown = draft(), {"thinking": 0, "text": 0}
    with scope:
        while True:
            await trio.sleep(_SAMPLE_EVERY)
            await trio.lowlevel.checkpoint_if_cancelled()
            if draft() is not current:
                current, shown = draft(), dict.fromkeys(shown, 0)
            texts: dict[StreamKind, str] = {"thinking": current.thinking, "text": current.text}
            for kind, text in texts.items():
                end = len(text) - ("\ud800" <= text[-1:] <= "\udbff")  # its other half is still to come
                if end > shown[kind]:
                    show(kind, well_formed(text[shown[kind] : end]))
                    shown[kind] = end
