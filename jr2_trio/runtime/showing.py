"""Giving what a run has saved to whoever watches the run or its Workflow.

A status is whole, so it costs as much as the run has Machines. So that a step in one child does not pay for all,
a large run pauses after each status, and then shows only the latest. No other frame is ever skipped or delayed,
and neither is the status that ends a run.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from jr2_trio.wire import limits
from jr2_trio.wire.frames import Frame

from .batch import Batch
from .feeds import Feeds
from .views import live_status

if TYPE_CHECKING:
    from .run import Run

_PAUSE_SECONDS_EACH = 0.0001  # about ten times what one Machine adds to a status
_OPEN_FIELDS = {"emit": ("type",), "retry": ("child", "attempt")}
"""The frames that the open band lets through, and their fields."""


class Showing:
    def __init__(self, feeds: Feeds, nursery: trio.Nursery) -> None:
        self._feeds, self._nursery = feeds, nursery
        self._paused: dict[Run, bool] = {}
        """Whether each has a status to show when its pause ends."""

    def show(self, run: Run, batch: Batch) -> None:
        own, observers = self._feeds.of_run.get(run.row.id, ()), self._feeds.of_workflow.get(run.row.workflow, ())
        if own and batch.frames:
            first = run.progress.frames - batch.status_changed - len(batch.frames) + 1
            frames = [Frame(name, data, number) for number, (name, data) in enumerate(batch.frames, first)]
            for reader in own:
                reader.give(frames)
        if observers and (frames := _observed(run, batch)):
            for reader in observers:
                reader.give(frames)
        if batch.status_changed and (own or observers):
            if run.is_live and run in self._paused:
                self._paused[run] = True
            else:
                self._show_status(run, is_news=run.is_live or batch.changed_row)
        if run.row.status != "active":
            for reader in own:
                if reader.early is None:
                    reader.close()

    def _show_status(self, run: Run, *, is_news: bool) -> None:
        if own := self._feeds.of_run.get(run.row.id):
            frames = [Frame("status", live_status(run).model_dump(mode="json"), run.progress.frames)]
            for reader in own:
                reader.give(frames)
        if (observers := self._feeds.of_workflow.get(run.row.workflow)) and is_news and not run.row.is_queued:
            frames = [Frame("status", live_status(run, with_context=False).observed().model_dump(mode="json"))]
            if not run.is_live:
                frames.append(Frame("gone", {"runId": run.row.id}))
            for reader in observers:
                reader.give(frames)
        if run.is_live and run.root and run.root.children:
            machines = sum(1 for _ in run.root.walk())
            if machines > limits.UNPACED_MACHINES:
                self._paused[run] = False
                self._nursery.start_soon(self._pause, run, machines * _PAUSE_SECONDS_EACH, name="jr2 status pause")

    async def _pause(self, run: Run, seconds: float) -> None:
        await trio.sleep(seconds)
        if self._paused.pop(run, False) and run.is_live:
            self._show_status(run, is_news=True)


def _observed(run: Run, batch: Batch) -> list[Frame]:
    return [
        Frame(name, {"runId": run.row.id, **{field: data[field] for field in fields}})
        for name, data in batch.frames
        if (fields := _OPEN_FIELDS.get(name))
    ]
