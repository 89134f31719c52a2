"""One running Turn, Effect or service: the `Host` that its actor gets. All that it writes is a message to its run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import trio
from pydantic import JsonValue
from pydantic_core import from_json

from jr2_harness.protocol.picks import AgentDeliveryReceipt
from jr2_trio.actors import swapped
from jr2_trio.actors.forks import Inheritance, Lineage
from jr2_trio.actors.host import Defect, MachineView, Services
from jr2_trio.actors.kinds import actor_module
from jr2_trio.records import Continued, Duty, Intent, JsonObject, Transcript
from jr2_trio.statechart.parties import Party
from jr2_trio.statechart.signals import Done, Fault, Path
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.runs import Dispatched, Usage
from jr2_trio.wire.steering import SteeringMessage

from .clock import Clock
from .core import holds, steering
from .core import messages as m
from .core.state import RunState, party_at

Point = Literal["before-save", "after-save", "before-call", "after-call"]
Probe = Callable[[Point, str, "ActorHost | None"], None]
"""Called with a point, the run's id and, for a call, the Effect. To crash there, raise a `BaseException`."""


class Watchers(Protocol):
    """Those who are reading runs' feeds."""

    def is_watched(self, run_id: str) -> bool: ...
    def stream(self, run_id: str, pieces: Iterable[JsonObject]) -> None: ...


@dataclass(slots=True)
class Environment:
    """What all the runs of one Orchestrator share."""

    clock: Clock
    services: Services
    probe: Probe | None
    feeds: Watchers
    is_stopping: bool = False


class Mailbox(Protocol):
    """A run, as its own tasks see it."""

    env: Environment
    state: RunState
    unbegun: dict[int, None]
    """The intents that this process has saved and whose work it has not begun. A set would cost each run more."""

    def report(self, report: m.Report) -> None: ...
    def fire(self, timer: m.TimerDue) -> None: ...
    def notify(self) -> None:
        """Something that the run's task or its watchers may be waiting for has changed."""

    async def wait_reported(self) -> None:
        """Return once all that has been reported so far is saved."""

    async def wait_change(self) -> None: ...
    async def wait_alert(self) -> None:
        """Return when the run's Steering messages change or a watcher comes, which few saves are about."""


class ActorHost:
    """Implements `Host` and `TurnHost`. For a tool call, `turn` is the serial of the Turn that made it."""

    catch_up: Callable[[], Awaitable[None]] | None = None
    _is_paused = False
    _is_uninterrupted = True  # until its task has had a first turn

    def __init__(
        self,
        run: Mailbox,
        path: Path,
        intent: Intent,
        slot: Any,
        input: Any,
        siblings: Callable[[], Iterable[ActorHost]],
        turn: int | None = None,
    ) -> None:
        self._run, self._intent, self._siblings, self._turn = run, intent, siblings, turn
        self.path, self.slot, self.input = path, slot, input
        self.id = run.state.invocation_id(intent.serial)
        self.resumed = intent.serial not in run.unbegun
        run.unbegun.pop(intent.serial, None)
        self.began = intent.began
        self.row: JsonObject = intent.row or {}
        self.waiting: str = slot.name

    async def act(self) -> None:
        """Run the actor, and report how it ended."""
        run, slot, intent = self._run, self.slot, self._intent
        if run.state.memory.inherited and self._lacks_workspace():
            self.pause("its Workspace to be made")
            while self._lacks_workspace():
                await run.wait_change()
        if self._is_paused:
            await self.go_on()
        await trio.lowlevel.checkpoint_if_cancelled()
        self._is_uninterrupted = False
        run.notify()
        probe = run.env.probe if intent.is_effect else None
        if probe is not None:
            probe("before-call", self.run_id, self)
        result: Done | Fault
        try:
            swap = run.env.services.swaps.get(slot.name)
            result = Done(await (swapped.run(self, slot, swap) if swap else actor_module(slot.kind).run(self, slot)))
        except* (Exception, SystemExit) as errors:
            result = _fault(slot.name, errors)
        if probe is not None:
            probe("after-call", self.run_id, self)
        ending = m.ActorEnded(self.path, intent.serial, intent.kind, intent.slot, intent.began, result)
        run.report(ending if self._turn is None else m.ToolEnded(ending, self._turn, str(intent.call), slot))

    def _lacks_workspace(self) -> bool:
        state = self._run.state
        return any(
            self.path[: len(path)] == path and lease != self._intent.serial and party_at(state.root, path, lease)
            for path, lease, _ in state.memory.inherited.values()
        )

    @property
    def is_calling(self) -> bool:
        """Whether stopping this now would leave its outcome unknown."""
        return self._is_uninterrupted and not self._is_paused

    def uninterrupted(self) -> ActorHost:
        return self

    def __enter__(self) -> None:
        self._is_uninterrupted = True

    def __exit__(self, *_: object) -> None:
        self._is_uninterrupted = False
        self._run.notify()

    def pause(self, what: str) -> None:
        self._is_paused, self.waiting = True, what
        if not self.resumed and not self.row:
            self._run.unbegun[self._intent.serial] = None
        self._run.notify()

    async def go_on(self) -> None:
        if self._run.env.is_stopping:
            await trio.sleep_forever()
        await trio.lowlevel.checkpoint_if_cancelled()
        self._is_paused, self.waiting = False, self.slot.name
        self._run.unbegun.pop(self._intent.serial, None)

    @property
    def run_id(self) -> str:
        return self._run.state.row.id

    @property
    def instance_id(self) -> str:
        return self._run.state.row.instance_id

    @property
    def workflow(self) -> str:
        return self._run.state.row.workflow

    @property
    def depth(self) -> int:
        by = self._run.state.row.dispatched_by
        return int(from_json(by)["depth"]) if by else 0

    @property
    def lineage(self) -> Lineage | None:
        return self._run.state.memory.fork

    @property
    def inheritance(self) -> Inheritance | None:
        return next((each for each in self._run.state.memory.inherited.values() if each.lease == self.serial), None)

    @property
    def serial(self) -> int:
        return self._intent.serial

    @property
    def key(self) -> str:
        return self.lineage.keys.get(self.serial, self.id) if self.lineage else self.id

    @property
    def services(self) -> Services:
        return self._run.env.services

    async def record(self, row: JsonObject, *, on_exit: Duty | None = None) -> None:
        self.note(row, on_exit=on_exit)
        await self._run.wait_reported()
        await trio.lowlevel.checkpoint_if_cancelled()  # that same save may have ended the invocation

    def note(self, row: JsonObject, *, on_exit: Duty | None = None, transcript: Transcript | None = None) -> None:
        self.row, serial = row, self._intent.serial
        self._run.report(m.Recorded(self.path, self._turn or serial, serial, row, on_exit, transcript))

    def recall(self, key: str) -> Any:
        return self._run.state.memory.notes.get(key)

    def remember(self, key: str, value: JsonValue) -> None:
        self._run.report(m.Remembered(key, value))

    def note_dispatched(self, dispatched: Dispatched) -> None:
        self._run.report(m.DispatchMade(self.id, dispatched))

    def show(self, name: str, data: JsonObject) -> None:
        self._run.report(m.Shown(name, data))

    def send(self, name: str, payload: JsonObject, *, to: tuple[str, ...] = ()) -> None:
        self._run.report(m.ActorSent(self.path, self._intent.serial, (*self.path, *to), name, payload))

    def waits_on(self, what: str) -> None:
        self.waiting = what

    def machines(self) -> Iterator[MachineView]:
        snapshot = self._run.state.snapshot
        for depth in range(len(self.path), -1, -1):
            if snapshot is not None and (actor := snapshot.root.find(self.path[:depth])) is not None:
                yield MachineView(self.path[:depth], actor.chart, actor.chart.context.load(actor.context))

    async def wait_duties(self, key: str) -> None:
        while any(duty.key == key for duty in self._run.state.duties.values()):
            await self._run.wait_change()

    # For a Turn

    def party(self) -> Party | None:
        return party_at(self._run.state.root, self.path, self._intent.serial)

    @property
    def usage(self) -> Usage:
        return self._run.state.usage

    @property
    def last_pick(self) -> AgentDeliveryReceipt | None:
        return self._run.state.memory.last_picks.get(self._intent.serial)

    def conversation(self, base: str) -> tuple[Continued, list[JsonValue]]:
        memory = self._run.state.memory
        return memory.continued.get(base, Continued()), list(memory.notices.get(base, ()))

    def move_conversation(self, base: str, continued: Continued, notices: list[JsonValue]) -> None:
        self._run.report(m.ConversationMoved(base, continued, notices))

    def allowed(self) -> Sequence[str]:
        return holds.allowed(self.party(), self._run.state.moment(self._run.env.clock.now()))

    def at_rest(self) -> bool:
        party = self.party()
        return party is not None and party.at_rest()

    def is_taken(self, iid: str) -> bool:
        return any(other is not self and other.row.get("iid") == iid for other in self._siblings())

    async def wait_saved(self) -> None:
        await self._run.wait_change()

    @property
    def steering(self) -> Sequence[SteeringMessage]:
        return steering.held_for(self._run.state.memory, steering.slot_name(self.path, self.slot.name))

    @property
    def stopped_by(self) -> SteeringMessage | None:
        return self._run.state.memory.stops.get(self._intent.serial)

    @property
    def is_watched(self) -> bool:
        return self._run.env.feeds.is_watched(self.run_id)

    def stream(self, pieces: Iterable[JsonObject]) -> None:
        self._run.env.feeds.stream(self.run_id, pieces)

    async def wait_alert(self) -> None:
        await self._run.wait_alert()


def _fault(slot: str, error: BaseException) -> Fault:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Defect | Jr2Error):
        return Fault(str(error))
    return Fault(f"{slot}: {type(error).__name__}: {error}", error)
