"""Everything that a run does between two saves.

A batch works on its own view of the run and changes nothing else, so dropping it undoes it. Once its `Save` is
on disk, the run adopts that view, starts and stops what the batch says, answers, and shows its frames.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from jr2_trio.actors.host import Cause, Duty, Heard, Row
from jr2_trio.authoring.slots import Slot
from jr2_trio.statechart.chart import InvokeKind, Sender
from jr2_trio.statechart.commands import Commands
from jr2_trio.statechart.macrostep import PastLimit
from jr2_trio.statechart.signals import Defective, Deliver, Done, Failure, Fault, Path, Settle, Signal
from jr2_trio.statechart.snapshot import Actor, Invocation, Snapshot
from jr2_trio.statechart.step import Step, is_current, start, step
from jr2_trio.store.records import DutyRow, LedgerRow
from jr2_trio.wire import limits
from jr2_trio.wire.errors import TooLarge
from jr2_trio.wire.runs import Status

from . import journal, memos, picks
from .workflows import Workflow

if TYPE_CHECKING:
    from jr2_harness.protocol.turns import Used

    from .run import Run

LEDGERED = (InvokeKind.EFFECT, InvokeKind.TURN, InvokeKind.SERVICE)


class Batch:
    # Class-level defaults: most batches change none of these.
    replanted = False
    """The snapshot was read afresh, so every task starts anew."""
    status_changed = False
    changed_row = False
    used: Sequence[Used] = ()
    """The model requests that were heard of."""
    fault: Fault | None = None
    ended_by: Cause | None = None

    def __init__(self, run: Run) -> None:
        self.run = run
        self.row, self.workflow, self.snapshot = run.row, run.workflow, run.snapshot
        self.before = run.root
        """The Machines that the actors and the stored rows now match."""
        self.moment = run.moment()
        self.may_hold = run.holds_picks
        self.touched: set[Path] = set()
        self.ledger: dict[int, LedgerRow] = {}
        self.duties: dict[int, DutyRow | None] = {}
        self.memos: dict[str, Any] = {}
        self.frames: list[tuple[str, Row]] = []
        self.afterwards: list[Callable[[], None]] = []
        self.commands = Commands()
        self.progress = run.progress
        self.steps: list[bytes] = []
        self.said: list[Row] = []
        self.unstarted: list[tuple[Path, Invocation]] = []
        """Invocations that the snapshot has and the ledger has not."""

    @property
    def root(self) -> Actor | None:
        """The run's Machines, while it is active."""
        return self.snapshot.root if self.snapshot is not None and self.row.status == "active" else None

    # Steps

    def begin(self, input: Any) -> None:
        assert self.workflow is not None
        try:
            self._absorb(start(self.workflow.chart, input, self.moment))
        except Defective as defective:
            self.fail(defective.fault, ["start", input])

    def step(self, signal: Signal, *, may_refuse: bool = False) -> Step | None:
        """None if the signal moved nothing because it came too late, or because it showed a defect.

        With `may_refuse`, one that would take the run past a limit of size raises `TooLarge` and changes nothing.
        """
        if self.snapshot is None or not is_current(self.snapshot.root, signal):
            return None
        if self.row.status != "active":
            if self.row.status == "error":
                self._keep(_pending(signal))
            return None
        try:
            taken = step(self.snapshot, signal, self.moment)
        except Defective as defective:
            if may_refuse and isinstance(defective.fault.cause, PastLimit):
                raise TooLarge(f"the run did not take this event, and is as it was. {defective.fault}") from None
            self.fail(defective.fault, _pending(signal))
            return None
        self._absorb(taken)
        return taken

    def _absorb(self, taken: Step) -> None:
        self.snapshot = taken.snapshot
        self.touched |= taken.touched
        for macrostep in taken.macrosteps:
            if macrostep.plans or macrostep.ending:
                self.steps.append(journal.step_text(self._next_step(), self.moment.now, macrostep))
        for name, payload in taken.emitted:
            self.show("emit", {"type": name, **payload})
        if isinstance(taken.ending, Done):
            self.end("done", Cause.EXIT, output=to_json(taken.ending.output))
        elif isinstance(taken.ending, Failure):
            self.end("failed", Cause.EXIT, output=to_json(taken.ending.as_output()))
        if self.may_hold:
            picks.follow(self, taken)

    def _next_step(self) -> int:
        return self.progress.steps + len(self.steps) + 1

    def note(self, event: str, payload: object = None) -> None:
        self.steps.append(journal.note_text(self._next_step(), self.moment.now, event, payload))

    def settle(self, path: Path, row: LedgerRow, result: Done | Fault) -> None:
        """An actor's end. Even if its invocation is over, the ledger keeps what came of it."""
        signal = Settle(path, row.serial, result)
        if isinstance(result, Done):
            if self.snapshot is None or not is_current(self.snapshot.root, signal) or self.ended_by:
                self.stop_row(row.serial, self.ended_by or Cause.EXIT)
            self.close_row(row, result.output)
        self.step(signal)

    def is_running(self, path: Path, serial: int) -> bool:
        actor = self.root and self.root.find(path)
        return actor is not None and serial in actor.invocations

    # Ending

    def end(
        self, status: Status, cause: Cause | None, *, output: bytes | None = None, problem: str | None = None
    ) -> None:
        """With a cause, all that the run was doing is ended; without, it is let go, to be resumed."""
        problem = problem and storable(problem)
        self.row = self.row._replace(status=status, ended_at=self.moment.now, output=output, problem=problem)
        self.ended_by = cause

    def fail(self, fault: Fault, trigger: object = None) -> None:
        self.fault = fault
        self.end("error", None, problem=fault.message)
        self.note("jr2.error", self.row.problem)
        self._keep(trigger)

    def _keep(self, trigger: object) -> None:
        if trigger is not None:
            self.row = self.row._replace(pending=to_json([*from_json(self.row.pending or b"[]"), trigger]))

    def replant(self, workflow: Workflow, snapshot: Snapshot | None) -> None:
        """Go on from a snapshot that was read afresh, first taking whatever was kept for this."""
        pending = from_json(self.row.pending or b"[]")
        self.workflow, self.replanted = workflow, True
        self.snapshot, self.before = snapshot, snapshot.root if snapshot else None
        self.row = self.row._replace(status="active", ended_at=None, problem=None, pending=None)
        self.row = self.row._replace(assembly=workflow.assembly, fingerprint=workflow.fingerprint)
        if snapshot is not None:
            self.touched.update(path for path, _ in snapshot.root.walk())
        for kept in pending:
            if kept[0] == "start":
                self.begin(kept[1])
            else:
                self.step(_signal(kept))

    # The ledger

    def open_row(self, serial: int) -> LedgerRow | None:
        row = self.ledger.get(serial) or self.run.ledger.get(serial)
        return row if row is not None and row.state == "intent" else None

    def open_rows(self) -> Iterator[LedgerRow]:
        return (row for row in (self.run.ledger | self.ledger).values() if row.state == "intent")

    def intend(self, serial: int, slot: Slot, call: str | None = None) -> None:
        self.ledger[serial] = LedgerRow(serial, slot.kind, slot.name, self.moment.now, call=call, unsent=True)

    def record(self, serial: int, data: Row, duty: Duty | None) -> None:
        if (row := self.open_row(serial)) is not None:
            self.status_changed |= data.get("waiting") != (row.row or {}).get("waiting")
            self.ledger[serial] = replace(row, row=data, duty=(duty.key, duty.data) if duty else row.duty)

    def close_row(self, row: LedgerRow, output: Any) -> None:
        """The outcome itself is in the journal and on the feed; the ledger keeps one short row."""
        if self.open_row(row.serial) and is_effect(row):
            self._show_effect(row, "settled", output=output)
        outcome = output.get("outcome") if isinstance(output, dict) else None
        self.ledger[row.serial] = LedgerRow(row.serial, row.kind, row.slot, row.began, "settled", outcome=outcome)

    def stop_row(self, serial: int, cause: Cause) -> None:
        row = self.open_row(serial)
        if row is None:
            return
        self.ledger[serial] = LedgerRow(serial, row.kind, row.slot, row.began, "aborted")
        if row.duty is not None:
            self.duties[serial] = DutyRow(serial, row.kind, *row.duty, cause)
        if is_effect(row):
            self._show_effect(row, "aborted", text="its state was left" if cause is Cause.EXIT else "cancelled")
        elif row.kind == "agent":
            self.remember(memos.last_pick(serial), None)
            for call in [call for call in self.open_rows() if call.call and call.call.startswith(f"{serial}/")]:
                self.stop_row(call.serial, cause)

    def _show_effect(self, row: LedgerRow, stage: str, **more: object) -> None:
        self.show("effect", {"slot": row.slot, "effect": self.run.invocation_id(row.serial), "stage": stage, **more})

    def new_serial(self) -> int:
        assert self.snapshot is not None
        self.snapshot = Snapshot(self.snapshot.root, self.snapshot.serial + 1)
        return self.snapshot.serial

    # Memos and frames

    def recall(self, key: str) -> Any:
        return self.memos[key] if key in self.memos else self.run.memos.get(key)

    def recall_all(self, prefix: str) -> dict[str, Any]:
        return memos.under(self.run.memos | self.memos, prefix)

    def remember(self, key: str, value: object) -> None:
        if value is not None or self.recall(key) is not None:
            self.memos[key] = value
            self.may_hold |= key.startswith(memos.HOLD)
            self.status_changed |= key.startswith(memos.IN_STATUS)
            if value is not None and key.startswith(memos.DISPATCHED):
                self._keep_latest(memos.DISPATCHED, limits.DISPATCHES)

    def keep_receipt(self, key: str, receipt: object) -> None:
        """What to answer if this request comes again. Only the latest are kept."""
        self.remember(memos.RECEIPT + key, receipt)
        self._keep_latest(memos.RECEIPT, limits.RECEIPTS)

    def _keep_latest(self, prefix: str, most: int) -> None:
        for old in list(self.recall_all(prefix))[:-most]:
            self.remember(old, None)

    def show(self, name: str, data: Row) -> None:
        self.frames.append((name, data if name == "emit" else {"kind": name, **data}))

    def hear(self, heard: Heard) -> None:
        self.said += heard.entries
        if heard.usage.requests:
            self.used = [*self.used, *heard.used]
            self.moment.usage = memos.added(self.moment.usage, heard.usage)
            self.remember(memos.USAGE, memos.saved_usage(self.moment.usage))


def storable(problem: str) -> str:
    """An exception's message may be of any length, and may quote a file name that is not Unicode."""
    return problem[: limits.FAULT_LENGTH].encode(errors="replace").decode()


def is_effect(row: LedgerRow) -> bool:
    return row.kind not in ("agent", "workspace")


def _pending(signal: Signal) -> object:
    """A timer stays in the snapshot, and an actor that hit a defect starts again, so neither is kept."""
    if isinstance(signal, Deliver):
        return ["event", signal.path, signal.name, signal.data, signal.sender]
    if isinstance(signal, Settle) and isinstance(signal.result, Done):
        return ["outcome", signal.path, signal.serial, signal.result.output]
    return None


def _signal(kept: list[Any]) -> Signal:
    if kept[0] == "outcome":
        return Settle(tuple(kept[1]), kept[2], Done(kept[3]))
    _, path, name, data, sender = kept
    return Deliver(tuple(path), name, data, sender and Sender(**sender))
