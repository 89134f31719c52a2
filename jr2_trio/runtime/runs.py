"""Which runs are hosted: finding one, giving it a task, restoring, admitting from the queue, and draining.

A boot restores the runs that have work under way, and a first page of the rest. Those that are left only wait for an
event or a timer. They are the *backlog*: `find` restores one that is asked for, and a task restores the others behind
the requests. Whatever must see every live run calls `wait_restored` first.
"""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

import trio

from jr2_trio.records import StoredRun
from jr2_trio.statechart.saved import Misfit
from jr2_trio.store.database import Store
from jr2_trio.store.writer import RETRY_SECONDS
from jr2_trio.wire.errors import DriftError, Jr2Error, NotFound, RequestError, StoreError, Unavailable

from .core import messages as m
from .core.commit import Commit
from .core.draft import storable
from .core.state import RunState, state_of
from .host import Environment
from .queue import RunQueue
from .restore_hold import REASON, RestoreHold
from .restoring import under_own_code
from .run import STOPPING, HostedRun
from .workflows import Catalog

log = logging.getLogger("jr2.runs")

GRACE_SECONDS = 20
_DUTY_GRACE_SECONDS = 5
_MOST_LISTED = 20
RESTORED_AT_BOOT = 200
RESTORED_AT_ONCE = 25


class Subscriber(Protocol):
    """It is called in the run's own task, so it must neither wait nor raise."""

    def committed(self, commit: Commit) -> None: ...
    def ended(self, state: RunState) -> None:
        """The run is no longer active, and its tasks have been joined."""


@dataclass
class Restored:
    """What a boot did with the runs that were active in the store."""

    live: int = 0
    drifted: dict[str, str] = field(default_factory=dict)
    stalled: dict[str, str] = field(default_factory=dict)


class RunRegistry:
    """Implements `RunOwner`."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        env: Environment,
        nursery: trio.Nursery,
        subscribers: Sequence[Subscriber],
        before_save: Callable[[Commit], None],
    ) -> None:
        self.store, self.catalog, self.env = store, catalog, env
        self.hosted: dict[str, HostedRun] = {}
        """Each run that has a task: it is live, is stopping, or is being asked something."""
        self.stalled: dict[str, str] = {}
        """Why each run that is active in the store could not be restored."""
        self.is_restored = False
        """Whether the backlog is empty."""
        self._met: set[str] = set()
        """Until then, the runs that have left it, so that no stale read brings one back."""
        self._backlog_ended = trio.Event()
        self._warnings_left = _MOST_LISTED
        self.hold = RestoreHold(store)
        self.on_restore: Callable[[RunState], None] = lambda state: None
        self.queue = RunQueue(
            lambda run_id, called: self._start_soon(self._admit, run_id, called, name="jr2 queue"),
            lambda: self.is_restored and not env.is_stopping and catalog.current() is not None,
            self.hold.runs,
        )
        self.subscribers, self._before_save = list(subscribers), before_save
        self._sweeping: set[str] = set()
        self._being_read: dict[str, list[list[str]]] = {}
        self._nursery, self._context = nursery, contextvars.copy_context()

    def refuse_if_stopping(self) -> None:
        if self.env.is_stopping:
            raise Unavailable(STOPPING)

    # Finding and hosting

    async def find(self, run_id: str) -> HostedRun | StoredRun:
        """With no checkpoint between this and its use, the answer is current."""
        while run_id not in self.hosted:
            with self._noticing_changes(run_id) as changes:
                stored = await self.stored(run_id)
            if run_id in self.hosted or changes:
                continue
            if not self._is_in_backlog(stored):
                return stored
            self.refuse_if_stopping()
            self._restore([stored])
        return self.hosted[run_id]

    async def stored(self, run_id: str) -> StoredRun:
        stored = await self.store.run(run_id)
        if stored is None or run_id in self._sweeping:
            raise no_such_run(run_id)
        return stored

    def host(self, state: RunState) -> HostedRun:
        """A run that is not live loses its task again unless it is given a message before the next checkpoint."""
        run = self.hosted[state.row.id] = HostedRun(state, self.env, self.store, self)
        if not self.is_restored:
            self._met.add(state.row.id)
        self._start_soon(run.main, name=state.row.id)
        return run

    def hosting(self, found: HostedRun | StoredRun) -> HostedRun:
        self.refuse_if_stopping()
        return found if isinstance(found, HostedRun) else self.host(state_of(found))

    def _start_soon(self, work: Callable[..., Awaitable[object]], *args: Any, name: str) -> None:
        """The task outlives the request that starts it, so it must not keep that request's context variables."""
        self._context.run(self._nursery.start_soon, work, *args, name=name)

    def before_save(self, commit: Commit) -> None:
        self._before_save(commit)
        self.hold.add_to(commit)

    def committed(self, commit: Commit) -> None:
        if (self.stalled or self.hold.runs) and commit.row_changed:
            self.hold.runs.discard(commit.state.row.id)
            self.stalled.pop(commit.state.row.id, None)
        for subscriber in self.subscribers:
            subscriber.committed(commit)

    def ended(self, state: RunState) -> None:
        for subscriber in self.subscribers:
            subscriber.ended(state)

    def release(self, run: HostedRun) -> None:
        state = run.state
        if self.hosted.get(state.row.id) is run:
            del self.hosted[state.row.id]
            self._rows_changed(state.row.id)
            # A task that ends with duties left was cancelled, as all are when the Orchestrator goes.
            if not state.is_stored or (state.row.status != "active" and not state.duties):
                self.queue.leave(state.row.id)

    def _rows_changed(self, run_id: str) -> None:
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

    async def forget(self, expired: Sequence[tuple[int, str]]) -> list[str]:
        """Delete those of these runs that have no task, and return their ids."""
        going = {run_id: run for run, run_id in expired if run_id not in self.hosted}
        self._sweeping.update(going)
        try:
            if going:
                await self.store.forget_runs(list(going.values()))
        finally:
            for run_id in going:
                self._rows_changed(run_id)
            self._sweeping.difference_update(going)
        return list(going)

    # Restoring

    async def begin_restoring(self, *, raise_on_drift: bool) -> Restored:
        """To raise on drift, or to hold a restored store, it takes all runs at once and leaves no backlog."""
        await self.hold.load()
        is_whole = raise_on_drift or not self.hold.lifted.is_set()
        first, more = await self.store.unfinished_runs(None if is_whole else RESTORED_AT_BOOT)
        self.queue.restore(map(state_of, await self.store.queued_runs()))
        restored = self._restore(first, raise_on_drift=raise_on_drift)
        if more:
            self._start_soon(self._restore_backlog, more, name="jr2 restore")
            self.follow_limits()
        else:
            self._end_backlog()
        return restored

    async def _restore_backlog(self, numbers: range) -> None:
        while numbers and not self.env.is_stopping:
            try:
                page = await self.store.live_runs(numbers, RESTORED_AT_ONCE)
            except StoreError as error:
                log.warning("some runs are not restored yet, since %s", error)
                await trio.sleep(RETRY_SECONDS)
                continue
            if not self.env.is_stopping:
                self._restore(list(filter(self._is_in_backlog, page)))
                numbers = range(page[-1].row.run + 1 if page else numbers.stop, numbers.stop)
        if not numbers:
            self._end_backlog()

    def _is_in_backlog(self, stored: StoredRun) -> bool:
        row = stored.row
        return not self.is_restored and row.status == "active" and not row.is_queued and row.id not in self._met

    def _end_backlog(self) -> None:
        self.is_restored = True
        self._met.clear()
        self._backlog_ended.set()
        self.follow_limits()

    async def wait_restored(self) -> None:
        if not self.is_restored:
            await self._backlog_ended.wait()
        if not self.is_restored:
            raise Unavailable(STOPPING)

    async def restore_stalled(self) -> Restored:
        self._warnings_left = _MOST_LISTED
        waiting = await self.store.runs(list(self.stalled.keys() - self.hold.runs))
        return self._restore(
            [each for each in waiting if each.row.id in self.stalled and each.row.id not in self.hosted]
        )

    async def restore_released(self, run_ids: Sequence[str]) -> None:
        """Go on with runs that were held: those that are live, those that are queued, and those with duties left."""
        idle = [each for each in await self.store.runs(run_ids) if each.row.id not in self.hosted]
        self._restore([each for each in idle if each.row.id in self.stalled or each.duties])
        self.follow_limits()

    def _restore(self, unfinished: list[StoredRun], *, raise_on_drift: bool = False) -> Restored:
        """With `raise_on_drift`, one misfit leaves them all untouched."""
        restored = Restored()
        plans: list[tuple[RunState, m.Report | None]] = []
        for stored in unfinished:
            if stored.row.id in self.hold.runs:
                if stored.row.status == "active":
                    self.stalled[stored.row.id] = REASON
                continue
            if stored.row.status != "active":
                plans.append((state_of(stored), None))
                continue
            try:
                plans.append(under_own_code(stored, self.catalog, self.env.clock.now()))
                restored.live += 1
            except (DriftError, Misfit) as error:
                reason = restored.drifted[stored.row.id] = storable(f"{stored.row.workflow}: {error}")
                plans.append((state_of(stored), m.SetAside("drifted", reason)))
            except Exception as error:
                restored.stalled[stored.row.id] = storable(f"it is not running: {error}")
        if restored.drifted and raise_on_drift:
            raise DriftError(_drift_message(restored.drifted))
        for state, first in plans:
            self.stalled.pop(state.row.id, None)
            run = self.host(state)
            if first is not None:
                run.report(first)
            self.on_restore(state)
        self.stalled |= restored.stalled
        if not self.is_restored:
            stalled = [stored for stored in unfinished if stored.row.id in self.stalled]
            self._met.update(stored.row.id for stored in stalled)
            self.queue.keep_places(map(state_of, stalled))
        for run_id, reason in islice((restored.drifted | restored.stalled).items(), self._warnings_left):
            self._warnings_left -= 1
            log.warning("run %s was not restored: %s", run_id, reason)
        return restored

    # The queue

    def follow_limits(self) -> None:
        self.queue.recount(self.catalog.config().run_limits, (run.state for run in self.hosted.values()))

    async def _admit(self, run_id: str, called: trio.Event) -> None:
        """It starts under the code whose door its input passed."""
        with suppress(RequestError):  # it was never saved
            while not self.env.is_stopping:
                try:
                    run = self.hosting(await self.find(run_id))
                    if not run.state.is_stored:
                        await run.wait_change()
                        continue
                    await run.ask(self._admission(run.state))
                    break
                except (Unavailable, StoreError):
                    await trio.sleep(RETRY_SECONDS)
        called.set()

    def _admission(self, state: RunState) -> m.Admit:
        row = state.row
        try:
            return m.Admit(self.catalog.held(row.assembly, row.workflow).code)
        except Jr2Error as error:
            return m.Admit(
                m.SetAside("drifted" if isinstance(error, DriftError) else "error", f"{row.workflow}: {error}")
            )

    # Stopping

    def refuse_more(self) -> None:
        self.env.is_stopping = True
        self.queue.close()
        self._backlog_ended.set()

    async def drain(self) -> None:
        """Give the `@effect`s that are being called time to end, and save all that is in hand."""
        for run in self.hosted.values():
            if run.unbegun:
                run.notify()
        with trio.move_on_after(GRACE_SECONDS):
            await trio.lowlevel.checkpoint()  # a run that was hosted a moment ago has yet to open its tree
            await self._wait_while(lambda run: run.tree.is_calling or bool(run.unbegun))
        with trio.move_on_after(_DUTY_GRACE_SECONDS):  # the rest are done at the next start
            await self._wait_while(lambda run: bool(run.state.duties))

    async def _wait_while(self, is_working: Callable[[HostedRun], bool]) -> None:
        def is_waited_for(run: HostedRun) -> bool:
            is_hosted = self.hosted.get(run.state.row.id) is run
            return self.store.failure is None and is_hosted and (run.is_busy or is_working(run))

        while working := list(filter(is_waited_for, self.hosted.values())):
            for run in working:
                while is_waited_for(run):
                    await run.wait_change()


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"there is no run {run_id!r:.100}. An ended run is kept only for a time.")


def _drift_message(drifted: dict[str, str]) -> str:
    lines = [f"  {run_id}  {reason}" for run_id, reason in list(drifted.items())[:_MOST_LISTED]]
    if len(drifted) > _MOST_LISTED:
        lines.append(f"  and {len(drifted) - _MOST_LISTED} more")
    return "\n".join(
        [
            "these stored runs no longer fit their Machines, so nothing was opened or changed:",
            *lines,
            'Mend the Machines, or pass on_drift="hold" to set these runs aside as drifted.',
        ]
    )
