"""A run's nursery tree, kept equal to its saved snapshot.

The run's own task holds the root Machine's nursery. Each child Machine is a task with a nursery, and each Turn,
Effect and timer is a task in its Machine's. Every one runs inside a cancel scope, made before it starts, and
cancelling that is the only way to stop it. A Machine's task starts whatever the snapshot then says that it runs,
so starting and restoring are one path.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio

from jr2_harness.protocol.backoff import pauses
from jr2_trio.actors.host import Cause, Heard
from jr2_trio.actors.kinds import actor_module
from jr2_trio.statechart.commands import Child
from jr2_trio.statechart.signals import Fire, Path
from jr2_trio.statechart.snapshot import Actor, After, Invocation, Timer
from jr2_trio.store.records import DutyRow
from jr2_trio.wire.runs import TaskNode

from .batch import LEDGERED, Batch
from .invocation import Running

if TYPE_CHECKING:
    from .run import Run

log = logging.getLogger("jr2.runs")


class Tasks:
    __slots__ = ("_nurseries", "_root", "_run", "_scopes", "dormant", "running")

    def __init__(self, run: Run) -> None:
        self._run = run
        self._root: trio.Nursery | None = None
        self._nurseries: dict[int, trio.Nursery] = {}
        self._scopes: dict[int, trio.CancelScope] = {}
        self.running: dict[int, Running] = {}
        self.dormant = False
        """Start nothing until the snapshot has been saved and replanted."""

    @property
    def is_calling(self) -> bool:
        return any(running.is_calling for running in self.running.values())

    def plant(self, nursery: trio.Nursery) -> None:
        self._root = nursery
        run = self._run
        for duty in run.duties.values():
            self._start_duty(duty)
        if run.is_live and not self.dormant:
            self._start_all()

    def follow(self, batch: Batch) -> None:
        """Catch up with a batch that was just saved."""
        run = self._run
        if batch.replanted or not run.is_live:
            for serial in list(self._scopes):
                self._stop(serial)
        for _, child in batch.commands.stop:
            self._stop(child.serial)
        for serial, row in batch.ledger.items():
            if row.state != "intent":
                self._stop(serial)
        for duty in batch.duties.values():
            if duty is not None:
                self._start_duty(duty)
        if not run.is_live:
            return
        if batch.replanted:
            self._start_all()
            return
        for path, child in batch.commands.start:
            if path or not isinstance(child, Actor):
                self._start(path, child)

    def _stop(self, serial: int) -> None:
        scope = self._scopes.pop(serial, None)
        if scope is not None:
            self._nurseries.pop(serial, None)
            running = self.running.pop(serial, None)
            if running is None or running.result is None:  # most actors end by themselves, and a cancel is not cheap
                scope.cancel()

    def _start_all(self) -> None:
        assert self._run.snapshot is not None
        root, now = self._run.snapshot.root, self._run.home.clock.now()
        for path, timer in _timers(root):
            if timer.deadline <= now:  # queued here, to be ahead of any request
                self._run.fire(timer.deadline, Fire(path, timer.serial))
        self._start_inside((), root)

    def _start_inside(self, path: Path, actor: Actor) -> None:
        for invocation in actor.invocations.values():
            self._start(path, invocation)
        for timer in actor.timers.values():
            self._start(path, timer)
        for child_id, child in actor.children.items():
            self._start((*path, child_id), child)

    def nursery_of(self, path: Path) -> trio.Nursery | None:
        """None until that Machine's task has begun."""
        if not path:
            return self._root
        actor = self._run.find(path)
        return self._nurseries.get(actor.serial) if actor else None

    def _start(self, path: Path, child: Child) -> None:
        nursery = self.nursery_of(path[:-1] if isinstance(child, Actor) else path)
        if nursery is None or child.serial in self._scopes:
            return
        if isinstance(child, Invocation):
            if child.invoke.kind in LEDGERED:
                self._start_invocation(nursery, path, child)
        elif isinstance(child, Timer):
            scope = trio.CancelScope(deadline=self._run.home.clock.on_trio(child.deadline, child.seconds))
            self._scopes[child.serial] = scope
            nursery.start_soon(self._timer, scope, path, child, name=_timer_name(path, child))
        else:
            scope = self._scopes[child.serial] = trio.CancelScope()
            nursery.start_soon(self._machine, scope, path, child.serial, name="/".join(path))

    def _start_invocation(self, nursery: trio.Nursery, path: Path, invocation: Invocation) -> None:
        run, serial = self._run, invocation.serial
        if serial in run.ledger:
            running = Running(run, path, run.ledger[serial], invocation.invoke.slot, invocation.input)
            self.start_actor(nursery, running, invocation.invoke.id)
        elif not run.home.stopping:  # it was entered during a shutdown, so its intent is yet to be written
            run.report(lambda batch: batch.unstarted.append((path, invocation)))

    def start_actor(self, nursery: trio.Nursery, running: Running, id: str) -> None:
        serial = running.entry.serial
        self.running[serial] = running
        scope = self._scopes[serial] = trio.CancelScope()
        nursery.start_soon(running.main, scope, name="/".join((*running.path, id)))

    async def _machine(self, scope: trio.CancelScope, path: Path, serial: int) -> None:
        with scope:
            async with trio.open_nursery() as nursery:
                actor = self._run.find(path)
                if actor is not None and self._scopes.get(serial) is scope:
                    self._nurseries[serial] = nursery
                    self._start_inside(path, actor)
                await trio.sleep_forever()

    async def _timer(self, scope: trio.CancelScope, path: Path, timer: Timer) -> None:
        with scope:
            await trio.sleep_forever()
        if self._scopes.get(timer.serial) is scope and not self._run.home.stopping:
            self._run.fire(timer.deadline, Fire(path, timer.serial))

    def rearm(self) -> None:
        """Follow a wall clock that jumped. A timer is only ever brought forward."""
        run = self._run
        for _, timer in _timers(run.root) if run.root else ():
            if (scope := self._scopes.get(timer.serial)) is not None:
                scope.deadline = min(scope.deadline, run.home.clock.on_trio(timer.deadline, timer.seconds))

    def _start_duty(self, duty: DutyRow) -> None:
        assert self._root is not None
        self._root.start_soon(self._duty, duty, name=f"duty {duty.key}")

    async def _duty(self, duty: DutyRow) -> None:
        run = self._run
        for pause in pauses(0.25, 30):
            try:
                result = await actor_module(duty.kind).end(run.home.services, duty.data, Cause(duty.cause))
                break
            except Exception as error:
                log.warning("run %s: cannot end %s yet, and will try again: %r", run.row.id, duty.key, error)
                await trio.sleep(pause)

        def done(batch: Batch) -> None:
            batch.duties[duty.serial] = None
            if isinstance(result, Heard):
                batch.hear(result)
            elif result is not None and batch.root is not None:
                batch.show(*result)
            elif result is not None:
                log.info("run %s has ended; %s", run.row.id, result[1].get("text"))

        run.report(done)

    def read(self) -> TaskNode:
        """The tree as Trio has it."""
        assert self._root is not None
        return TaskNode(name=self._run.row.workflow, waits_on="events", children=self._read(self._root))

    def _read(self, nursery: trio.Nursery) -> list[TaskNode]:
        actors = {running.task: running.waiting for running in self.running.values()}
        nodes = []
        for task in sorted(nursery.child_tasks, key=lambda task: task.name):
            inner = next((own for own in task.child_nurseries if own in self._nurseries.values()), None)
            waits_on = actors.get(task) or ("events" if inner else self._waits_on(task))
            nodes.append(TaskNode(name=task.name, waits_on=waits_on, children=self._read(inner) if inner else []))
        return nodes

    def _waits_on(self, task: trio.lowlevel.Task) -> str:
        timer = task.coro.cr_frame.f_locals.get("timer")  # type: ignore[union-attr]
        if timer is None:
            return "remote work to end"
        return f"its deadline, in {max(timer.deadline - self._run.home.clock.now(), 0):.0f} s"


def _timers(root: Actor) -> Iterator[tuple[Path, Timer]]:
    for path, actor in root.walk():
        yield from ((path, timer) for timer in actor.timers.values())


def _timer_name(path: Path, timer: Timer) -> str:
    what = timer.what
    name = f"{what.state.keys or what.state.key}.after.{what.delay.key}" if isinstance(what, After) else what.name
    return "/".join((*path, name))
