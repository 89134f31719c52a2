"""Feeds: giving what a run has saved to whoever watches the run or its Workflow.

Giving a reader a frame never waits, and one that falls behind is dropped.

A status is whole, so it costs as much as the run has Machines. So that a step in one child does not pay for all,
a large run pauses after each status, and then shows only the latest. No other frame is ever skipped. The status that
ends a run is shown once the run's tasks have been joined, since it is what a client's `wait()` returns on.

A `stream` frame is the one kind that is not saved. It has no id, and only those who are watching then get it.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import trio

from jr2_trio.records import JsonObject
from jr2_trio.wire import limits
from jr2_trio.wire.errors import TooMany, Unavailable
from jr2_trio.wire.frames import Frame

from .core.commit import Commit
from .core.state import RunState
from .views import live_status, observation

_PAUSE_SECONDS_EACH = 0.0001  # about ten times what one Machine adds to a status
_OPEN_FIELDS = {"emit": ("type",), "retry": ("child", "attempt")}
"""The frames that the open band lets through, and their fields."""


class Reader:
    __slots__ = ("_checked_at", "_early", "_given", "_given_then", "_is_closed", "_send", "frames")

    def __init__(self) -> None:
        self._send, self.frames = trio.open_memory_channel[Frame](math.inf)
        self._early: list[Frame] | None = []
        """Live frames that came while the opening ones were being read."""
        self._checked_at = trio.current_time()
        self._given = self._given_then = 0
        self._is_closed = False

    def open_with(self, frames: Iterable[Frame]) -> None:
        early, self._early = self._early or [], None
        self.give([*frames, *early])
        if self._is_closed:
            self.close()

    def give(self, frames: Iterable[Frame]) -> None:
        if self._early is not None:
            self._early += frames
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
        self._is_closed = True
        if self._early is None:
            self._send.close()


class FeedPublisher:
    """Implements `Subscriber`."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._of_run: dict[str, set[Reader]] = {}
        self._of_workflow: dict[str, set[Reader]] = {}
        self._paused: dict[str, RunState | None] = {}
        """By run, the state to show when its pause ends, if it has changed."""
        self._open = 0
        self._closed = False

    def reader_of_run(self, run_id: str) -> AbstractContextManager[Reader]:
        return self._subscribed(self._of_run, run_id)

    def reader_of_workflow(self, name: str) -> AbstractContextManager[Reader]:
        return self._subscribed(self._of_workflow, name)

    @contextmanager
    def _subscribed(self, topics: dict[str, set[Reader]], topic: str) -> Iterator[Reader]:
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

    def is_watched(self, run_id: str) -> bool:
        return run_id in self._of_run

    def stream(self, run_id: str, pieces: Iterable[JsonObject]) -> None:
        _give(self._of_run.get(run_id, ()), [Frame("stream", piece) for piece in pieces])

    def committed(self, commit: Commit) -> None:
        if not self._open and not self._paused:
            return
        state, row = commit.state, commit.state.row
        own, observers = self._of_run.get(row.id, ()), self._of_workflow.get(row.workflow, ())
        if own and commit.draft.frames:
            _give(own, [Frame(name, data, number) for number, name, data in commit.draft.frames])
        if observers and (frames := _observed(commit)):
            _give(observers, frames)
        if row.id in self._paused:
            if commit.draft.status_changed:
                self._paused[row.id] = state if state.is_live else None
        elif commit.draft.status_changed and row.status == "active" and (own or observers):
            self._show_status(state)

    def ended(self, state: RunState) -> None:
        if self._open:
            self._show_status(state)
            for reader in self._of_run.get(state.row.id, ()):
                reader.close()

    def _show_status(self, state: RunState) -> None:
        row = state.row
        if own := self._of_run.get(row.id):
            _give(own, [Frame("status", live_status(state).model_dump(mode="json"), state.progress.frames)])
        if (observers := self._of_workflow.get(row.workflow)) and not row.is_queued:
            status = Frame("status", observation(state))
            _give(observers, [status] if state.is_live else [status, Frame("gone", {"runId": row.id})])
        if state.root and state.root.children:
            machines = sum(1 for _ in state.root.walk())
            if machines > limits.UNPACED_MACHINES:
                self._paused[row.id] = None
                self._nursery.start_soon(self._pause, row.id, machines * _PAUSE_SECONDS_EACH, name="jr2 status pause")

    async def _pause(self, run_id: str, seconds: float) -> None:
        await trio.sleep(seconds)
        if (state := self._paused.pop(run_id)) is not None:
            self._show_status(state)

    def close(self) -> None:
        self._closed = True
        for readers in (*self._of_run.values(), *self._of_workflow.values()):
            for reader in readers:
                reader.close()


def _give(readers: Iterable[Reader], frames: list[Frame]) -> None:
    for reader in readers:
        reader.give(frames)


def _observed(commit: Commit) -> list[Frame]:
    return [
        Frame(name, {"runId": commit.state.row.id, **{field: data[field] for field in fields}})
        for _, name, data in commit.draft.frames
        if (fields := _OPEN_FIELDS.get(name))
    ]
