"""The readers of feeds. Giving one a frame never waits, and one that falls behind is dropped."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import trio

from jr2_trio.wire import limits
from jr2_trio.wire.errors import TooMany, Unavailable
from jr2_trio.wire.frames import Frame


class Reader:
    __slots__ = ("_checked_at", "_given", "_given_then", "_send", "early", "frames")

    def __init__(self) -> None:
        self._send, self.frames = trio.open_memory_channel[Frame](math.inf)
        self.early: list[Frame] | None = []
        """Live frames that came while the opening ones were being read."""
        self._checked_at = trio.current_time()
        self._given = self._given_then = 0

    def open_with(self, frames: Iterable[Frame]) -> None:
        early, self.early = self.early or [], None
        self.give([*frames, *early])

    def give(self, frames: Iterable[Frame]) -> None:
        if self.early is not None:
            self.early += frames
            return
        if self._lags():
            self.close()
        try:
            for frame in frames:
                self._send.send_nowait(frame)
                self._given += 1
        except (trio.ClosedResourceError, trio.BrokenResourceError):
            return

    def _lags(self) -> bool:
        """A burst does not count; frames that have stayed unread for a whole period do."""
        now = trio.current_time()
        if now - self._checked_at < limits.FEED_PING_SECONDS:
            return False
        read = self._given - self._send.statistics().current_buffer_used
        stale, self._given_then, self._checked_at = self._given_then - read, self._given, now
        return stale >= limits.FEED_LAG_FRAMES

    def close(self) -> None:
        self._send.close()


class Feeds:
    """Readers by what they watch: a run's id, or a Workflow's name."""

    def __init__(self) -> None:
        self.of_run: dict[str, set[Reader]] = {}
        self.of_workflow: dict[str, set[Reader]] = {}
        self._open = 0
        self._closed = False

    @contextmanager
    def subscribed(self, topics: dict[str, set[Reader]], topic: str) -> Iterator[Reader]:
        if self._closed:
            raise Unavailable("the Orchestrator is stopping. Ask again once it is back.")
        if self._open >= limits.OPEN_FEEDS:
            raise TooMany(f"{limits.OPEN_FEEDS} feeds are open, which is the limit. Close some.")
        reader = Reader()
        topics.setdefault(topic, set()).add(reader)
        self._open += 1
        try:
            with reader.frames:
                yield reader
        finally:
            self._open -= 1
            topics[topic].discard(reader)
            if not topics[topic]:
                del topics[topic]

    def close(self) -> None:
        self._closed = True
        for readers in (*self.of_run.values(), *self.of_workflow.values()):
            for reader in readers:
                reader.close()
