"""A run with no Orchestrator: the real step, a clock that moves when told, and no Sandbox."""

from dataclasses import dataclass

from pydantic import JsonValue

from jr2_trio.authoring.machines.events import Event
from jr2_trio.authoring.slots import EffectSlot
from jr2_trio.authoring.values import parsed
from jr2_trio.outcomes import Unknown
from jr2_trio.statechart.chart import Chart, InvokeKind
from jr2_trio.statechart.saved import Misfit, restore, save
from jr2_trio.statechart.signals import Defective, Done, Failure, Fault, Fire, Moment, Path, Settle, Signal
from jr2_trio.statechart.snapshot import Actor, Snapshot
from jr2_trio.statechart.step import Step, is_current, start, step
from jr2_trio.wire.errors import DriftError

RUN_ID = "00000000-0000-4000-8000-000000000001"
INSTANCE_ID = "00000000-0000-4000-8000-000000000002"
_BEGINNING = 946_684_800.0  # 2000-01-01, UTC
_ROUNDING = 1e-5  # so that three times 0.1 s reaches 0.3 s
_MOST_AT_ONE_INSTANT = 10_000


class Stopped:
    """The ending of a Machine that its parent stopped."""


@dataclass(slots=True)
class Tracked:
    """One Machine of the run, as it is now or as it ended."""

    actor: Actor | None = None
    ending: Done | Failure | Fault | Stopped | None = None


class SimulatedRun:
    snapshot: Snapshot

    def __init__(self, chart: Chart, input: JsonValue, started_by: str) -> None:
        self.moment = Moment(RUN_ID, INSTANCE_ID, _BEGINNING, started_by=started_by)
        self.labels: dict[str, str | None] = {}
        self.root = Tracked()
        self.emitted: list[Event] = []
        self.steered: list[tuple[str, str]] = []
        self.answer: JsonValue = None
        self._children: dict[Path, Tracked] = {}
        try:
            self._keep(start(chart, input, self.moment))
        except Defective as defect:
            self.root.ending = defect.fault
        self._run_until(self.moment.now)

    def track(self, path: Path, actor: Actor) -> Tracked:
        return self._children.setdefault(path, Tracked(actor))

    def take(self, signal: Signal) -> bool:
        """Whether a transition was taken."""
        serial = self.snapshot.serial
        moved = self._step(signal)
        if self.snapshot.serial != serial:  # something has started
            self._run_until(self.moment.now)
        return moved

    def advance(self, seconds: float) -> None:
        self._run_until(self.moment.now + seconds)

    def restart(self, chart: Chart | None) -> None:
        if self.root.ending is not None:
            return
        saved = save(self.snapshot)
        try:
            self.snapshot = restore(chart or self.snapshot.root.chart, saved, self.snapshot.serial, self.moment)
        except Misfit as misfit:
            raise DriftError(f"the saved run no longer fits: {misfit}") from None
        self.root.actor = self.snapshot.root
        for path, tracked in self._children.items():
            tracked.actor = self.snapshot.root.find(path)
        unknown = Done(Unknown(reason="the Orchestrator stopped while it was being called").wire())
        for path, actor in list(self.snapshot.root.walk()):
            for running in actor.invocations.values():
                slot, signal = running.invoke.slot, Settle(path, running.serial, unknown)
                is_lost = isinstance(slot, EffectSlot) and slot.needs.program == "Orchestrator" and not slot.idempotent
                if is_lost and self.root.ending is None and is_current(self.snapshot.root, signal):
                    self.take(signal)

    def _step(self, signal: Signal) -> bool:
        try:
            result = step(self.snapshot, signal, self.moment)
        except Defective as defect:
            self.root.ending = defect.fault
            self._track_children(None)
            return True
        return self._keep(result)

    def _keep(self, result: Step) -> bool:
        self.snapshot = result.snapshot
        self.root.actor, self.root.ending = result.snapshot.root, result.ending
        moved = False
        for macrostep in result.macrosteps:
            if macrostep.plans or macrostep.ending is not None:
                moved = True
            if macrostep.answers:
                self.answer = macrostep.answers[-1][1]
            self.steered += [(order.agent, order.text) for order in macrostep.steers]
            self.labels.update(macrostep.labels)
            if macrostep.emits:
                self.emitted += [parsed(kind, payload) for kind, payload in macrostep.emits]
        if self._children:
            self._track_children(result)
        return moved

    def _track_children(self, result: Step | None) -> None:
        last = {macrostep.actor.serial: macrostep for macrostep in (result.macrosteps if result else ())}
        for path, tracked in list(self._children.items()):
            assert tracked.actor is not None
            serial, live = tracked.actor.serial, self.snapshot.root.find(path)
            if live is not None and live.serial == serial and self.root.ending is None:
                tracked.actor = live
                continue
            del self._children[path]
            tracked.ending = Stopped()
            if serial in last:
                tracked.actor, tracked.ending = last[serial].actor, last[serial].ending or Stopped()

    def _run_until(self, until: float) -> None:
        at_this_instant = 0
        while self.root.ending is None and (due := self._next_due(until)) is not None:
            when, signal = due
            at_this_instant = 0 if when > self.moment.now else at_this_instant + 1
            if at_this_instant > _MOST_AT_ONE_INSTANT:
                raise RuntimeError("timers with no delay keep arming each other. Give one of them a delay.")
            self.moment.now = max(when, self.moment.now)
            self._step(signal)
        self.moment.now = until

    def _next_due(self, until: float) -> tuple[float, Signal] | None:
        first: tuple[float, int, float, Path] | None = None
        for path, actor in self.snapshot.root.walk():
            for running in actor.invocations.values():
                slot = running.invoke.slot
                if running.invoke.kind is InvokeKind.SERVICE and slot.settles:
                    return self.moment.now, Settle(path, running.serial, Done(slot.simulated(running.input)))
            for timer in actor.timers.values():
                due = (round(timer.deadline, 5), timer.serial, timer.deadline, path)
                if timer.deadline <= until + _ROUNDING and (first is None or due < first):
                    first = due
        return first and (first[2], Fire(first[3], first[1]))
