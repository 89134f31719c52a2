"""What all the runs of one Orchestrator share, and which of them are hosted."""

from __future__ import annotations

import contextvars
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import trio

from jr2_trio.actors.host import Services
from jr2_trio.statechart.snapshot import Snapshot
from jr2_trio.store import reads
from jr2_trio.store.database import Store
from jr2_trio.store.records import StoredRun
from jr2_trio.wire.errors import NotFound, Unavailable

from .batch import Batch
from .clock import Clock
from .feeds import Feeds
from .invocation import Running
from .queueing import RunQueue
from .run import Run
from .showing import Showing
from .telemetry import Telemetry
from .workflows import Catalog, Workflow

Point = Literal["before-save", "after-save", "before-call", "after-call"]
Probe = Callable[[Point, str, Running | None], None]
"""Called with a point, the run's id and, for a call, the Effect. To crash there, raise a `BaseException`."""


class Home:
    services: Services

    def __init__(
        self, store: Store, catalog: Catalog, clock: Clock, nursery: trio.Nursery, probe: Probe | None
    ) -> None:
        self.store, self.catalog, self.clock, self.probe = store, catalog, clock, probe
        self.feeds = Feeds()
        self._showing = Showing(self.feeds, nursery)
        self.runs: dict[str, Run] = {}
        """Each run that has a task: it is live, has duties left, or is being asked something."""
        self.stalled: dict[str, str] = {}
        """Why each run that is active in the store could not be restored."""
        self.busy: set[Run] = set()
        """The runs with mail, or a save in flight."""
        self.sweeping: set[str] = set()
        """The runs whose deletion is being saved."""
        self.stopping = False
        self._being_read: dict[str, list[list[str]]] = {}
        self._nursery = nursery
        self._context = contextvars.copy_context()
        self._rested: trio.Event | None = None
        self.queue, self.telemetry = RunQueue(self), Telemetry(self)
        self.reconfigured = trio.Event()
        """Set, and replaced, at each publish."""

    def follow_config(self) -> None:
        self.queue.recount()
        self.telemetry.follow_config()
        self.reconfigured.set()
        self.reconfigured = trio.Event()

    def start_soon(self, work: Callable[..., Awaitable[object]], *args: Any, name: str) -> None:
        """The task outlives the request that starts it, so it must not keep that request's context variables."""
        self._context.run(self._nursery.start_soon, work, *args, name=name)

    def host(self, stored: StoredRun, workflow: Workflow | None = None, snapshot: Snapshot | None = None) -> Run:
        run = self.runs[stored.row.id] = Run(self, stored, workflow, snapshot)
        self.start_soon(run.main, name=stored.row.id)
        return run

    def hosting(self, run: Run | StoredRun) -> Run:
        self.refuse_if_stopping()
        return run if isinstance(run, Run) else self.host(run)

    async def find(self, run_id: str) -> Run | StoredRun:
        """With no checkpoint between this and its use, the answer is current."""
        while run_id not in self.runs:
            with self._noticing_changes(run_id) as changes:
                stored = await self.stored(run_id)
            if run_id not in self.runs and not changes:
                return stored
        return self.runs[run_id]

    async def stored(self, run_id: str) -> StoredRun:
        stored = await self.store.read(reads.by_id, run_id)
        if stored is None or run_id in self.sweeping:
            raise NotFound(f"there is no run {run_id!r:.100}. An ended run is kept only for a time.")
        return stored

    def release(self, run: Run) -> None:
        if self.runs.get(run.row.id) is run:
            del self.runs[run.row.id]
            self.rows_changed(run.row.id)
            # A task that ends with duties left was cancelled, as all are when the Orchestrator goes.
            if not run.is_stored or (run.row.status != "active" and not run.duties):
                self.queue.leave(run.row.id)
        self.rest(run)

    def rows_changed(self, run_id: str) -> None:
        for changes in self._being_read.get(run_id, ()):
            changes.append(run_id)

    @contextmanager
    def _noticing_changes(self, run_id: str) -> Iterator[list[str]]:
        """What was read of a run is stale if, meanwhile, it was hosted and released, or swept."""
        changes: list[str] = []
        self._being_read.setdefault(run_id, []).append(changes)
        try:
            yield changes
        finally:
            if others := [each for each in self._being_read.pop(run_id) if each is not changes]:
                self._being_read[run_id] = others

    def rest(self, run: Run) -> None:
        self.busy.discard(run)
        self.recheck()

    def recheck(self) -> None:
        if self._rested is not None:
            self._rested.set()

    async def wait_rested(self) -> None:
        """Return when next a run has nothing left to save, or an actor has made its send."""
        self._rested = trio.Event()
        await self._rested.wait()

    def refuse_if_stopping(self) -> None:
        if self.stopping:
            raise Unavailable("the Orchestrator is stopping. Ask again once it is back.")

    def show(self, run: Run, batch: Batch) -> None:
        """Give a saved batch's frames to whoever watches the run or its Workflow."""
        if self.telemetry.observers:
            self.telemetry.saved(batch)
        self._showing.show(run, batch)
