"""One hosted run, and the task that alone steps it and writes its rows.

- Actors, timers and callers put work in the mailbox and never wait for each other. The run takes actors' reports
  first, then due timers in deadline order, then requests up to a bound, and saves it all at once.
- Only after that save does anything start or stop, any caller get an answer, or any feed show a frame. The
  attributes of a `Run` are always its saved state.
- If the save fails, the batch is dropped: callers are refused, and reports and timers are taken again later.
- The task lasts while the run is active or has duties left.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import trio

from jr2_trio.statechart.signals import Fault, Fire, Moment, Path
from jr2_trio.statechart.snapshot import Actor, Snapshot
from jr2_trio.store.records import StoredRun
from jr2_trio.store.writer import RETRY_SECONDS
from jr2_trio.store.writes import Save
from jr2_trio.wire import limits
from jr2_trio.wire.errors import RequestError, StoreError, TooMany, Unavailable

from . import memos
from .batch import Batch
from .saving import save_of
from .tasks import Tasks
from .workflows import Workflow

if TYPE_CHECKING:
    from .home import Home

T = TypeVar("T")
Report = Callable[[Batch], object]
_Due = tuple[float, int, Fire]
"""A deadline, and a serial to break ties."""
log = logging.getLogger("jr2.runs")

REQUESTS_PER_SAVE = 128
REPORTS_PER_SAVE = 128


class _Request(Generic[T]):
    __slots__ = ("answer", "apply", "done", "refusal")
    answer: T

    def __init__(self, apply: Callable[[Batch], T]) -> None:
        self.apply = apply
        self.done = trio.Event()
        self.refusal: RequestError | None = None


class Run:
    __slots__ = (
        "_due", "_ended", "_reports", "_requests", "_saved", "_wake", "duties", "holds_picks", "home", "is_stored",
        "ledger", "memos", "progress", "row", "snapshot", "tasks", "workflow",
    )  # fmt: skip

    def __init__(self, home: Home, stored: StoredRun, workflow: Workflow | None, snapshot: Snapshot | None) -> None:
        self.home = home
        self.row, self.progress = stored.row, stored.progress
        self.ledger, self.duties, self.memos = stored.ledger, stored.duties, stored.memos
        self.workflow, self.snapshot = workflow, snapshot
        self.is_stored = True
        self.holds_picks = bool(self.memos and memos.under(self.memos, memos.HOLD))
        self.tasks = Tasks(self)
        self._reports: list[Report] = []
        self._due: list[_Due] = []
        self._requests: list[_Request[Any]] = []
        self._wake: trio.Event | None = None
        self._saved: trio.Event | None = None
        self._ended: trio.Event | None = None

    @property
    def root(self) -> Actor | None:
        """The Machines as last saved, if they are in memory."""
        return self.snapshot.root if self.snapshot else None

    @property
    def is_live(self) -> bool:
        return self.snapshot is not None and self.row.status == "active"

    def find(self, path: Path) -> Actor | None:
        return self.snapshot.root.find(path) if self.snapshot else None

    def moment(self) -> Moment:
        return Moment(self.row.id, self.row.instance_id, self.home.clock.now(), memos.usage_in(self.memos))

    def invocation_id(self, serial: int) -> str:
        """A UUID: the random start of the run's own, then the serial."""
        return f"{self.row.id[:24]}{serial:012x}"

    # The mailbox

    def report(self, report: Report) -> None:
        self._reports.append(report)
        self._rouse()

    def report_end(self, report: Report) -> None:
        """An actor's last report. Only after one may a crowded mailbox be cut, so an actor's reports stay together."""
        self.report(report)
        if len(self._reports) > REPORTS_PER_SAVE:
            self._reports.append(_may_cut)

    def fire(self, deadline: float, signal: Fire) -> None:
        self._due.append((deadline, signal.serial, signal))
        self._rouse()

    async def ask(self, apply: Callable[[Batch], T]) -> T:
        """Return, or raise a `RequestError`, once what `apply` did is saved. It is done even if the caller goes."""
        self.home.refuse_if_stopping()
        if len(self._requests) >= limits.QUEUED_EVENTS:
            raise TooMany(f"run {self.row.id} has {limits.QUEUED_EVENTS} events queued, which is the limit. Slow down.")
        request = _Request(apply)
        self._requests.append(request)
        self._rouse()
        await request.done.wait()
        if request.refusal is not None:
            raise request.refusal
        return request.answer

    def _rouse(self) -> None:
        if self._wake is not None:
            self.home.busy.add(self)
            self._wake.set()

    async def wait_saved(self) -> None:
        if self._saved is None:
            self._saved = trio.Event()
        await self._saved.wait()

    async def wait_ended(self) -> None:
        """Return once the run is saved as anything but active, or its task ends."""
        if self._ended is None:
            self._ended = trio.Event()
        await self._ended.wait()

    # The task

    async def main(self) -> None:
        requests: Sequence[_Request[Any]] = ()
        try:
            async with trio.open_nursery() as nursery:
                self.tasks.plant(nursery)
                while True:
                    if self._reports or self._due or self._requests:
                        self.home.busy.add(self)
                        if self._requests:
                            requests = self._requests[:REQUESTS_PER_SAVE]
                            del self._requests[:REQUESTS_PER_SAVE]
                        await self._take(requests)
                        requests = ()
                    elif self.is_live or self.duties:
                        self.home.rest(self)
                        self._wake = trio.Event()
                        await self._wake.wait()
                        self._wake = None
                    else:
                        break
                self.home.release(self)
                nursery.cancel_scope.cancel()
        finally:
            self.home.release(self)
            _refuse([*requests, *self._requests], "the Orchestrator stopped. Ask again once it is back.")
            self._announce_save(is_last=True)

    async def _take(self, requests: Sequence[_Request[Any]]) -> None:
        reports, self._reports = self._reports, []
        if len(reports) > REPORTS_PER_SAVE and not requests and not self._due:
            # The actors that one save starts all run in one turn of the loop, which every other run waits for.
            with suppress(ValueError):
                cut = reports.index(_may_cut, REPORTS_PER_SAVE)
                reports, self._reports = reports[:cut], reports[cut + 1 :]
        due: Sequence[_Due] = ()
        if self._due:
            due, self._due = sorted(self._due, key=lambda timer: timer[:2]), []
        try:
            batch, save = self._apply(reports, due, requests)
        except Exception as error:  # a value that cannot be saved, or a fault of jr2's own
            batch, save = self._salvage(reports, error)
            for request in requests:
                request.refusal = RequestError(f"run {self.row.id} hit a defect, and did not take this: {error}")
        probe = self.home.probe
        if save.rows:
            if probe is not None:
                probe("before-save", self.row.id, None)
            try:
                await self.home.store.save(save)
            except StoreError as error:
                _refuse(requests, f"nothing was done, since {error}")
                self._reports[:0], self._due[:0] = reports, due
                if reports or due:
                    await trio.sleep(RETRY_SECONDS)
                return
            if probe is not None:
                probe("after-save", self.row.id, None)
        self._adopt(batch)
        for request in requests:
            request.done.set()
        self.home.show(self, batch)
        self._announce_save(is_last=self.row.status != "active")

    def _apply(
        self, reports: list[Report], due: Sequence[_Due], requests: Sequence[_Request[Any]]
    ) -> tuple[Batch, Save]:
        batch = Batch(self)
        for report in reports:
            report(batch)
        for _, _, signal in due:
            batch.step(signal)
        for request in requests:
            try:
                request.answer = request.apply(batch)
            except RequestError as refusal:
                request.refusal = refusal
        return batch, save_of(batch, starts_work=not self.home.stopping)

    def _salvage(self, reports: list[Report], error: Exception) -> tuple[Batch, Save]:
        """End the run `error`, keeping each report that can be saved, so that no outcome in hand is lost."""

        def failed_with(*kept: Report) -> tuple[Batch, Save]:
            batch = Batch(self)
            if self.row.status == "active":
                batch.fail(Fault(f"its step could not be saved: {type(error).__name__}: {error}", error))
            for report in kept:
                report(batch)
            return batch, save_of(batch, starts_work=False)

        sound = []
        for report in reports:
            with suppress(Exception):
                failed_with(report)
                sound.append(report)
        return failed_with(*sound)

    def _adopt(self, batch: Batch) -> None:
        self.row, self.progress = batch.row, batch.progress
        self.workflow, self.snapshot = batch.workflow, batch.snapshot
        self.is_stored = True
        for serial, row in batch.ledger.items():
            if row.state == "intent":
                self.ledger[serial] = row
            else:
                self.ledger.pop(serial, None)
        if batch.duties or batch.memos:
            _merge(self.duties, batch.duties)
            _merge(self.memos, batch.memos)
            self.holds_picks = batch.may_hold and bool(memos.under(self.memos, memos.HOLD))
        if batch.fault is not None:
            log.error(
                "run %s of %s hit a defect: %s", self.row.id, self.row.workflow, batch.fault, exc_info=batch.fault.cause
            )
        self.tasks.follow(batch)
        for then in batch.afterwards:
            then()

    def _announce_save(self, *, is_last: bool) -> None:
        if is_last and self._ended is not None:
            self._ended.set()
            self._ended = None
        if self._saved is not None:
            self._saved.set()
            self._saved = None


def _may_cut(batch: Batch) -> None:
    """Marks a place in the mailbox."""


def _merge(saved: dict[Any, Any], changes: dict[Any, Any]) -> None:
    for key, value in changes.items():
        if value is None:
            saved.pop(key, None)
        else:
            saved[key] = value


def _refuse(requests: Sequence[_Request[Any]], why: str) -> None:
    for request in requests:
        request.refusal = Unavailable(why)
        request.done.set()
