"""Text that is still being written, for whoever watches. It is kept only in memory, and only the latest of it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from jr2_harness.protocol.turns import Streamed, StreamKind

from .providers.messages import PartialReply, well_formed

_KEPT = 64 * 1024
_SAMPLE_EVERY = 0.1


class LiveText:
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


class DraftSampler:
    """Shows a reply as it grows. Looking at it now and then costs nothing for each token."""

    def __init__(self, draft: Callable[[], PartialReply], show: Callable[[StreamKind, str], None]) -> None:
        self._draft = draft
        self._show = show
        self._current = draft()
        self._shown = {"thinking": len(self._current.thinking), "text": len(self._current.text)}

    @contextmanager
    def sampling(self, nursery: trio.Nursery) -> Iterator[None]:
        scope = trio.CancelScope()
        nursery.start_soon(self._keep_sampling, scope)
        try:
            yield
        finally:
            scope.cancel()
            self._sample()

    async def _keep_sampling(self, scope: trio.CancelScope) -> None:
        with scope:
            while not scope.cancel_called:
                self._sample()
                await trio.sleep(_SAMPLE_EVERY)

    def _sample(self) -> None:
        if self._draft() is not self._current:
            self._current, self._shown = self._draft(), dict.fromkeys(self._shown, 0)
        texts: dict[StreamKind, str] = {"thinking": self._current.thinking, "text": self._current.text}
        for kind, text in texts.items():
            end = len(text) - ("\ud800" <= text[-1:] <= "\udbff")  # its other half is still to come
            if end > self._shown[kind]:
                self._show(kind, well_formed(text[self._shown[kind] : end]))
                self._shown[kind] = end
