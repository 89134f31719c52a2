"""An Orchestrator that crashes at a named point and comes back, behind calls that carry over.

A crash cancels the Orchestrator with no grace, and stops it at that point and every later one. So after it no
save begins, no Effect is called, and nothing more is acknowledged.
"""

import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, TypeVar

import trio

from jr2_trio.embed import Embedded
from jr2_trio.runtime.host import ActorHost, Point
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.wire.base import Json
from jr2_trio.wire.callers import AuditEntry, AuditFilter, WhoAmI
from jr2_trio.wire.fleet import CancelledMany, CancelMany, UsageFilter, UsageTotal
from jr2_trio.wire.forks import Fork, ForkReport
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.runs import OpenGate, ResumedAll, ResumeReport, RunDetail, RunFilter, RunStatus, StartedRun
from jr2_trio.wire.steering import Steer, SteeringReceipt
from jr2_trio.wire.work import DiffChoice, Unpublished, WorktreeChoice, WorktreeDiff, WorktreeRefs

from .crash_checks import INVOCATION, Witness

T = TypeVar("T")


class _Crash(BaseException):
    pass


@dataclass
class _Life:
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    orchestrator: Orchestrator | None = None
    crashed: bool = False


class Lives:
    """Implements `Calls`, as a careful client would: a request that the crash cut is repeated with its key."""

    def __init__(
        self, opener: Callable[..., AbstractAsyncContextManager[Embedded]], witness: Witness, crash_at: str | None
    ) -> None:
        self._opener = opener
        self._witness = witness
        self._crash_at = crash_at
        self._life = _Life()
        self._reborn = trio.lowlevel.ParkingLot()
        self._passed: Counter[str] = Counter()
        self.points: list[str] = []

    async def live(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        while True:
            life = self._life = _Life()
            try:
                with life.scope:
                    async with self._opener(probe=partial(self._probe, life)) as embedded:
                        orchestrator = embedded._orchestrator
                        await self._witness.note_losses(orchestrator)
                        life.orchestrator = orchestrator
                        self._reborn.unpark_all()
                        task_status.started()
                        task_status = trio.TASK_STATUS_IGNORED
                        await trio.sleep_forever()
            except* _Crash:
                pass

    def _probe(self, life: _Life, point: Point, run_id: str, effect: ActorHost | None) -> None:
        if not life.crashed:
            kind = f"{point}:{effect.slot.name}" if effect else point
            self._passed[kind] += 1
            self.points.append(f"{kind}#{self._passed[kind]}")
            life.crashed = self.points[-1] == self._crash_at
        if life.crashed:
            life.scope.cancel()
            if life.orchestrator is not None:
                life.orchestrator.close_feeds()
            raise _Crash
        if effect is not None:
            INVOCATION.set(effect)

    async def ask(self, request: Callable[[Orchestrator], Awaitable[T]]) -> T:
        while True:
            life = self._life
            if life.crashed or life.orchestrator is None:
                await self._reborn.park()
                continue
            try:
                answer = await request(life.orchestrator)
            except Exception:
                if not life.crashed:
                    raise
            else:
                if not life.crashed:
                    return answer

    async def start(
        self, workflow: str, input: dict[str, Json], /, *, key: str | None, labels: dict[str, str]
    ) -> StartedRun:
        key = key or str(uuid.uuid4())

        async def start(orchestrator: Orchestrator) -> StartedRun:
            started = await orchestrator.start(workflow, input, key=key, labels=labels)
            self._witness.started.add(started.run_id)
            return started

        return await self.ask(start)

    async def send(
        self, run_id: str, gate: str, body: dict[str, Json], /, *, key: str | None, opening: int | None
    ) -> None:
        key = key or str(uuid.uuid4())

        async def send(orchestrator: Orchestrator) -> None:
            await orchestrator.send(run_id, gate, body, key=key, opening=opening)
            self._witness.last_sent[run_id] = (key, body["type"])

        await self.ask(send)

    async def steer(self, run_id: str, order: Steer, /, *, key: str | None) -> SteeringReceipt:
        key = key or str(uuid.uuid4())
        return await self.ask(lambda orchestrator: orchestrator.steer(run_id, order, key=key))

    async def cancel(self, run_id: str, /, *, keep: bool) -> list[Unpublished]:
        unpublished = await self.ask(lambda orchestrator: orchestrator.cancel(run_id, keep=keep))
        self._witness.cancelled.add(run_id)
        return unpublished

    async def diff(self, run_id: str, choice: DiffChoice, /) -> WorktreeDiff:
        return await self.ask(lambda orchestrator: orchestrator.diff(run_id, choice))

    async def worktrees(self, run_id: str, choice: WorktreeChoice, /) -> list[WorktreeRefs]:
        return await self.ask(lambda orchestrator: orchestrator.worktrees(run_id, choice))

    async def write_export(self, run_id: str, choice: WorktreeChoice, into: IO[bytes], /) -> None:
        async def write(orchestrator: Orchestrator) -> None:
            into.truncate(into.seek(0))
            await orchestrator.write_export(run_id, choice, into)

        await self.ask(write)

    async def fork(self, run_id: str, order: Fork, /, *, key: str | None) -> ForkReport:
        key = key or str(uuid.uuid4())
        report = await self.ask(lambda orchestrator: orchestrator.fork(run_id, order, key=key))
        self._witness.started.update(filter(None, [report.run_id]))
        return report

    async def resume(self, run_id: str, /, *, upgrade: bool, dry_run: bool) -> ResumeReport:
        return await self.ask(lambda orchestrator: orchestrator.resume(run_id, upgrade=upgrade, dry_run=dry_run))

    async def resume_all(self, *, dry_run: bool) -> ResumedAll:
        return await self.ask(lambda orchestrator: orchestrator.resume_all(dry_run=dry_run))

    async def status(self, run_id: str, /) -> RunDetail:
        return await self.ask(lambda orchestrator: orchestrator.status(run_id))

    async def runs(self, which: RunFilter, /) -> list[RunStatus]:
        return await self.ask(lambda orchestrator: orchestrator.runs(which))

    async def gates(self, *, workflow: str | None, meta: dict[str, Json] | None, attention: bool) -> list[OpenGate]:
        return await self.ask(
            lambda orchestrator: orchestrator.gates(workflow=workflow, meta=meta, attention=attention)
        )

    async def cancel_runs(self, which: CancelMany, /) -> CancelledMany:
        found = await self.ask(
            lambda orchestrator: orchestrator.cancel_runs(which.model_copy(update={"dry_run": True}))
        )
        for run_id in () if which.dry_run else found.run_ids:  # one by one, so that a crash loses none from the answer
            await self.cancel(run_id, keep=which.keep)
        return CancelledMany(run_ids=found.run_ids, dry_run=which.dry_run)

    async def usage(self, which: UsageFilter, /) -> list[UsageTotal]:
        return await self.ask(lambda orchestrator: orchestrator.usage(which))

    async def audit(self, which: AuditFilter, /) -> list[AuditEntry]:
        return await self.ask(lambda orchestrator: orchestrator.audit(which))

    async def whoami(self) -> WhoAmI:
        return await self.ask(lambda orchestrator: orchestrator.whoami())

    async def mint_token(self, name: str, /, *, rotate: bool) -> str:
        return await self.ask(lambda orchestrator: orchestrator.mint_token(name, rotate=rotate))

    async def revoke_token(self, name: str, /) -> None:
        await self.ask(lambda orchestrator: orchestrator.revoke_token(name))

    @asynccontextmanager
    async def watch_run(self, run_id: str, /, *, after: int | None) -> AsyncIterator[AsyncIterator[Frame]]:
        async with AsyncExitStack() as feeds:
            yield await self.ask(
                lambda orchestrator: feeds.enter_async_context(orchestrator.watch_run(run_id, after=after))
            )
