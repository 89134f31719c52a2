"""One running Turn, Effect or service: the `Host` that its actor gets, and the task that runs it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import trio
from pydantic import JsonValue
from pydantic_core import from_json

from jr2_trio.actors import swapped
from jr2_trio.actors.host import Defect, Duty, Heard, MachineView, Row, Services
from jr2_trio.actors.kinds import actor_module
from jr2_trio.authoring.slots import EffectSlot, Slot
from jr2_trio.statechart.parties import Party
from jr2_trio.statechart.signals import Deliver, Done, Fault, Path, Usage
from jr2_trio.store.records import LedgerRow
from jr2_trio.wire.errors import Jr2Error

from . import memos, picks

if TYPE_CHECKING:
    from .batch import Batch
    from .run import Run


class Running:
    """Implements `Host` and `TurnHost`. All that it writes goes through the run's mailbox."""

    catch_up: Callable[[], Awaitable[None]] | None = None
    task: trio.lowlevel.Task | None = None
    result: Done | Fault | None = None
    _is_sending = False

    def __init__(self, run: Run, path: Path, entry: LedgerRow, slot: Slot, input: Any) -> None:
        self._run, self.path, self.entry, self.slot, self.input = run, path, entry, slot, input
        self.id = run.invocation_id(entry.serial)
        self.resumed, entry.unsent = not entry.unsent, False
        self.began = entry.began
        self.row: Row = entry.row or {}
        self.waiting = slot.name

    async def main(self, scope: trio.CancelScope) -> None:
        run, slot = self._run, self.slot
        self.task = trio.lowlevel.current_task()
        probe = run.home.probe if isinstance(slot, EffectSlot) else None
        with scope:
            if scope.cancel_called:
                return
            if probe is not None:
                probe("before-call", run.row.id, self)
            result: Done | Fault
            try:
                swap = run.home.services.swaps.get(slot.name)
                actor = swapped.run(self, slot, swap) if swap else actor_module(slot.kind).run(self, slot)
                result = Done(await actor)
            except* (Exception, SystemExit) as errors:
                result = _fault(slot, errors)
            if probe is not None:
                probe("after-call", run.row.id, self)
            self.result, self.task = result, None
            run.report_end(self._report_result)

    def _report_result(self, batch: Batch) -> None:
        assert self.result is not None
        self.settle(batch, self.result)

    @property
    def is_calling(self) -> bool:
        """Whether stopping this now would leave its outcome unknown."""
        if self.slot.kind == "function":
            return bool(self.row.get("due", 0) <= self._run.home.clock.now())
        return self._is_sending

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        self._is_sending = True
        try:
            yield
        finally:
            self._is_sending = False
            self._run.home.recheck()

    def settle(self, batch: Batch, result: Done | Fault) -> None:
        batch.settle(self.path, self.entry, result)

    def _while_running(self, report: Callable[[Batch], object]) -> None:
        self._run.report(lambda batch: report(batch) if self._is_running(batch) else None)

    def _is_running(self, batch: Batch) -> bool:
        return batch.is_running(self.path, self.entry.serial)

    @property
    def run_id(self) -> str:
        return self._run.row.id

    @property
    def instance_id(self) -> str:
        return self._run.row.instance_id

    @property
    def workflow(self) -> str:
        return self._run.row.workflow

    @property
    def depth(self) -> int:
        by = self._run.row.dispatched_by
        return int(from_json(by)["depth"]) if by else 0

    @property
    def services(self) -> Services:
        return self._run.home.services

    async def record(self, row: Row, *, on_exit: Duty | None = None) -> None:
        saved = trio.Event()
        self.note(row, on_exit=on_exit)
        self._while_running(lambda batch: batch.afterwards.append(saved.set))
        await saved.wait()
        await trio.lowlevel.checkpoint()  # that same save may have ended the invocation

    def note(self, row: Row, *, on_exit: Duty | None = None, heard: Heard | None = None) -> None:
        self.row = row

        def note(batch: Batch) -> None:
            batch.record(self.entry.serial, row, on_exit)
            if heard is not None:
                batch.hear(heard)

        self._while_running(note)

    def recall(self, key: str) -> Any:
        return self._run.memos.get(key)

    def remember(self, key: str, value: JsonValue) -> None:
        self._run.report(lambda batch: batch.remember(key, value))

    def show(self, name: str, data: Row) -> None:
        self._run.report(methodcaller("show", name, data))

    def send(self, name: str, payload: Row, *, to: tuple[str, ...] = ()) -> None:
        def send(batch: Batch) -> None:
            if batch.open_row(self.entry.serial) and (self._is_running(batch) or batch.row.status == "error"):
                batch.step(Deliver((*self.path, *to), name, payload))

        self._run.report(send)

    def waits_on(self, what: str) -> None:
        self.waiting = what

    def machines(self) -> Iterator[MachineView]:
        for depth in range(len(self.path), -1, -1):
            actor = self._run.find(self.path[:depth])
            if actor is not None:
                yield MachineView(self.path[:depth], actor.chart, actor.chart.context.load(actor.context))

    async def wait_duties(self, key: str) -> None:
        while any(duty.key == key for duty in self._run.duties.values()):
            await self._run.wait_saved()

    # For a Turn

    def party(self) -> Party | None:
        return picks.party_at(self._run.root, self.path, self.entry.serial)

    @property
    def usage(self) -> Usage:
        return memos.usage_in(self._run.memos)

    @property
    def last_pick(self) -> Row | None:
        receipt: Row | None = self._run.memos.get(memos.last_pick(self.entry.serial))
        return receipt

    def allowed(self) -> Sequence[str]:
        return picks.allowed(self.party(), self._run.moment())

    def at_rest(self) -> bool:
        party = self.party()
        return party is not None and party.at_rest()

    def is_taken(self, iid: str) -> bool:
        return any(other is not self and other.row.get("iid") == iid for other in self._run.tasks.running.values())

    async def wait_saved(self) -> None:
        await self._run.wait_saved()


def _fault(slot: Slot, error: BaseException) -> Fault:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Defect | Jr2Error):
        return Fault(str(error))
    return Fault(f"{slot.name}: {type(error).__name__}: {error}", error)
