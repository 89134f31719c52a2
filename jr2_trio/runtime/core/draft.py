"""The working copy of a run that messages change. It touches nothing else, so dropping it undoes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from pydantic_core import from_json, to_json

from jr2_trio.authoring.origins import raised_at
from jr2_trio.outcomes import Unknown
from jr2_trio.records import Cause, DueDuty, HistoryRow, Intent, JsonObject, Transcript, Write
from jr2_trio.statechart import saved
from jr2_trio.statechart.chart import Chart, EventSender
from jr2_trio.statechart.macrostep import PastLimit
from jr2_trio.statechart.signals import Defective, Deliver, Done, Fault, Path, Settle, Signal
from jr2_trio.statechart.snapshot import Actor, Snapshot
from jr2_trio.statechart.step import Step, is_current, start, step
from jr2_trio.wire import limits
from jr2_trio.wire.callers import Identity
from jr2_trio.wire.errors import TooLarge
from jr2_trio.wire.runs import Status, Usage

from . import holds, journal, steering
from .messages import ActorEnded, CallTool, IntentMissing
from .state import Code, RunState

if TYPE_CHECKING:
    from jr2_harness.protocol.turns import Used

K = TypeVar("K")
V = TypeVar("V")


class Closed(NamedTuple):
    """How an invocation left the ledger. The outcome itself is in the journal and on the feed."""

    intent: Intent
    state: Literal["settled", "aborted"]
    outcome: str | None = None


class Draft:
    # Most commits change none of these, so they are the class's until one does.
    is_new = False
    restarts = False
    """The snapshot was read afresh, so every task starts anew."""
    moves_gates = False
    """A Gate has opened or closed."""
    is_taken_up = False
    """This is a fork's first step, so each of its Gates is news."""
    status_changed = False
    ended_by: Cause | None = None
    fault: Fault | None = None
    duties: Mapping[int, DueDuty | None] = {}
    missing: Sequence[IntentMissing] = ()
    calls: Sequence[tuple[int, CallTool]] = ()
    """Tool calls to start, each with its serial."""
    entries: Sequence[JsonObject] = ()
    answers: Mapping[int, str] = {}
    """The last event that each Gate was sent, by its serial."""
    checkpoints: Sequence[tuple[str, str]] = ()
    """The reason for each checkpoint to record, and what it is about."""
    used: Sequence[Used] = ()
    writes: Sequence[Write] = ()
    """Rows of any other table, to save in the same transaction."""

    def __init__(self, base: RunState, now: float) -> None:
        self.base = base
        self.row, self.snapshot, self.memory = base.row, base.snapshot, base.memory
        self.moment = base.moment(now)
        self.before = base.snapshot.root if base.snapshot else None
        """The Machines that the tasks and the stored rows now match."""
        self.touched: set[Path] = set()
        self.ledger: dict[int, Intent | Closed | None] = {}
        """The rows that have changed. None withdraws an intent."""
        self.frames: list[tuple[int, str, JsonObject]] = []
        self.steps: list[bytes] = []

    def copy(self) -> Draft:
        other = copy(self)
        other.touched, other.ledger = set(self.touched), dict(self.ledger)
        other.frames, other.steps = list(self.frames), list(self.steps)
        return other

    @property
    def root(self) -> Actor | None:
        """The run's Machines, while it is active."""
        return self.snapshot.root if self.snapshot is not None and self.row.status == "active" else None

    def is_running(self, path: Path, serial: int) -> bool:
        actor = self.root and self.root.find(path)
        return actor is not None and serial in actor.invocations

    # Steps

    def begin(self, chart: Chart, input: Any) -> None:
        try:
            self._absorb(self._labelled(start(chart, input, self.moment)))
        except Defective as defective:
            self.fail(defective.fault, ["start", input])

    def take_up(self, chart: Chart, first: JsonObject) -> None:
        """A fork's first step. Its timers have stood still since the checkpoint."""
        machines = {tuple(path): (place.encode(), context.encode()) for path, place, context in first["machines"]}
        try:
            snapshot = saved.restore(chart, machines, first["serial"], self.moment)
        except saved.Misfit as error:  # the code changed while it was queued
            self.end("drifted", None, problem=f"{self.row.workflow}: {error}")
            self._keep_for_resume(["fork", first])
            return
        now = self.moment.now
        for path, actor in snapshot.root.walk():
            actor.timers = {n: replace(it, deadline=it.deadline - first["at"] + now) for n, it in actor.timers.items()}
            actor.invocations = {n: replace(it, opened_at=it.opened_at and now) for n, it in actor.invocations.items()}
            self.touched.add(path)
        self.snapshot, self.before, self.restarts, self.is_taken_up = snapshot, snapshot.root, True, True
        unknown = Done(Unknown(reason="it was in flight at the moment that this run was forked from").wire())
        for path, serial in first["unknown"]:
            self.step(Settle(tuple(path), serial, unknown))
        self.checkpoints = [*self.checkpoints, ("fork", self.memory.fork.run if self.memory.fork else "")]

    def step(self, signal: Signal, *, may_refuse: bool = False, picker: int | None = None) -> bool:
        """False if the signal moved nothing because it came too late, or because it showed a defect.

        With `may_refuse`, one that would take the run past a limit of size raises `TooLarge`.
        """
        if self.snapshot is None or not is_current(self.snapshot.root, signal):
            return False
        if self.row.status != "active":
            if self.row.status == "error":
                self._keep_for_resume(_pending(signal))
            return False
        try:
            taken = self._labelled(step(self.snapshot, signal, self.moment))
        except Defective as defective:
            if may_refuse and isinstance(defective.fault.cause, PastLimit):
                raise TooLarge(f"the run did not take this event, and is as it was. {defective.fault}") from None
            self.fail(defective.fault, _pending(signal))
            return False
        self._absorb(taken, picker)
        return True

    def _labelled(self, taken: Step) -> Step:
        """Keep the labels that the step's actions gave. Raises `Defective` if they are too many."""
        given: dict[str, str | None] = {}
        for macrostep in taken.macrosteps:
            if macrostep.labels:
                given.update(macrostep.labels)
        if given:
            labels = {key: value for key, value in {**self.memory.labels, **given}.items() if value is not None}
            if len(labels) > limits.LABELS:
                problem = PastLimit(f"label() would give the run more than {limits.LABELS} labels, which is the limit.")
                raise Defective(Fault(str(problem), problem))
            self.memory = self.memory._replace(labels=labels)
        return taken

    def _absorb(self, taken: Step, picker: int | None = None) -> None:
        self.snapshot = taken.snapshot
        self.touched |= taken.touched
        for macrostep in taken.macrosteps:
            if macrostep.plans or macrostep.ending:
                self.steps.append(journal.step_text(self.next_step, self.moment.now, macrostep))
            if macrostep.steers:
                self.memory = steering.take_from_actions(self.memory, macrostep, self.moment)
        for name, payload in taken.emitted:
            self.show("emit", {"type": name, **payload})
        if isinstance(taken.ending, Done):
            self.end("done", Cause.EXIT, output=to_json(taken.ending.output))
        elif taken.ending is not None:
            self.end("failed", Cause.EXIT, output=to_json(taken.ending.as_output()))
        if self.memory.holds:
            self.memory = holds.follow(self.memory, self.root, taken, self.moment, picker, self.show)

    @property
    def next_step(self) -> int:
        return self.base.progress.steps + len(self.steps) + 1

    def note(self, event: str, payload: object = None, *, caller: Identity | None = None) -> None:
        """Put in the history something that moved no Machine."""
        self.steps.append(
            journal.note_text(self.next_step, self.moment.now, event, payload, caller.id if caller else None)
        )

    def show(self, name: str, data: JsonObject) -> None:
        data = data if name == "emit" else {"kind": name, **data}
        self.frames.append((self.base.progress.frames + len(self.frames) + 1, name, data))

    def add_transcript(self, transcript: Transcript, turn: int) -> None:
        if (part := transcript.history) is not None:
            checkpoint = self.base.progress.checkpoints + 1
            row = HistoryRow(self.row.run, part.conversation, turn, checkpoint, part.from_start, part.text)
            self.writes = [*self.writes, row]
        self.memory, entries = steering.hear(self.memory, transcript.entries)
        self.entries = [*self.entries, *entries]
        if transcript.refused_hosts:
            hosts = tuple(dict.fromkeys([*(self.memory.refused_hosts or ()), *transcript.refused_hosts]))
            self.memory = self.memory._replace(refused_hosts=hosts[-limits.REFUSED_HOSTS :])
        if transcript.usage.requests:
            self.used = [*self.used, *transcript.used]
            usage = Usage(**{name: so_far + getattr(transcript.usage, name) for name, so_far in self.moment.usage})
            self.memory, self.moment = self.memory._replace(usage=usage), replace(self.moment, usage=usage)

    # Ending, and going on

    def end(
        self, status: Status, cause: Cause | None, *, output: bytes | None = None, problem: str | None = None
    ) -> None:
        """With a cause, all that the run was doing is ended; without, it is let go, to be resumed."""
        problem = problem and storable(problem)
        self.row = self.row._replace(status=status, ended_at=self.moment.now, output=output, problem=problem)
        self.ended_by = cause

    def fail(self, fault: Fault, trigger: object = None) -> None:
        self.fault = fault
        place = fault.cause and raised_at(fault.cause)
        self.end("error", None, problem=f"{fault.message} ({place})" if place else fault.message)
        self.note("jr2.error", self.row.problem)
        self._keep_for_resume(trigger)

    def _keep_for_resume(self, trigger: object) -> None:
        if trigger is not None:
            self.row = self.row._replace(pending=to_json([*from_json(self.row.pending or b"[]"), trigger]))

    def restart(self, code: Code, snapshot: Snapshot | None) -> None:
        """Go on from a snapshot that was read afresh, first taking whatever was kept for this."""
        pending = from_json(self.row.pending or b"[]")
        self.restarts = True
        self.snapshot, self.before = snapshot, snapshot.root if snapshot else None
        self.row = self.row._replace(status="active", ended_at=None, problem=None, pending=None)
        self.row = self.row._replace(assembly=code.assembly, fingerprint=code.fingerprint)
        if snapshot is not None:
            self.touched.update(path for path, _ in snapshot.root.walk())
        for kept in pending:
            if kept[0] == "start":
                self.begin(code.chart, kept[1])
            elif kept[0] == "fork":
                self.take_up(code.chart, kept[1])
            else:
                self.step(_signal(kept))

    # The ledger

    def intent(self, serial: int) -> Intent | None:
        entry = self.ledger.get(serial, self.base.intents.get(serial))
        return entry if isinstance(entry, Intent) else None

    def intents(self) -> Iterator[Intent]:
        return (entry for entry in {**self.base.intents, **self.ledger}.values() if isinstance(entry, Intent))

    def new_serial(self) -> int:
        assert self.snapshot is not None
        self.snapshot = Snapshot(self.snapshot.root, self.snapshot.serial + 1)
        return self.snapshot.serial

    def settle(self, ended: ActorEnded, output: Any) -> None:
        """Even if the invocation was stopped a moment ago, the ledger keeps what came of it."""
        intent = self.intent(ended.serial)
        if intent is not None and intent.is_effect:
            self._show_effect(intent, "settled", output=output)
        outcome = output.get("outcome") if isinstance(output, dict) else None
        intent = intent or Intent(ended.serial, ended.kind, ended.slot, ended.began)
        self.ledger[ended.serial] = Closed(intent, "settled", outcome)

    def abort(self, serial: int, cause: Cause) -> None:
        intent = self.intent(serial)
        if intent is None:
            return
        self.ledger[serial] = Closed(intent, "aborted")
        if intent.duty is not None:
            self.duties = {**self.duties, serial: DueDuty(serial, intent.kind, *intent.duty, cause)}
        if intent.is_effect:
            self._show_effect(intent, "aborted", text="its state was left" if cause is Cause.EXIT else "cancelled")
        elif intent.is_turn:
            own = f"{serial}/"
            self.memory = self.memory._replace(
                last_picks=without(self.memory.last_picks, lambda turn: turn == serial),
                stops=without(self.memory.stops, lambda turn: turn == serial),
                tool_results=without(self.memory.tool_results, lambda call: call.startswith(own)),
            )
            for call in [each for each in self.intents() if each.call and each.call.startswith(own)]:
                self.abort(call.serial, cause)

    def _show_effect(self, intent: Intent, stage: str, **more: object) -> None:
        effect = self.base.invocation_id(intent.serial)
        self.show("effect", {"slot": intent.slot, "effect": effect, "stage": stage, **more})


def without(items: Mapping[K, V], is_dropped: Callable[[K], bool]) -> Mapping[K, V]:
    kept = {key: value for key, value in items.items() if not is_dropped(key)}
    return items if len(kept) == len(items) else kept


def latest(items: dict[K, V], most: int) -> dict[K, V]:
    return items if len(items) <= most else dict(list(items.items())[-most:])


def storable(problem: str) -> str:
    """An exception's message may be of any length, and may quote a file name that is not Unicode."""
    return problem[: limits.FAULT_LENGTH].encode(errors="replace").decode()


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
    return Deliver(
        tuple(path), name, data, sender and EventSender(**{**sender, "groups": tuple(sender.get("groups", ()))})
    )
