"""The facade: all that can be asked of an Orchestrator. Answers are wire types, and refusals are `RequestError`s."""

from __future__ import annotations

import logging
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import IO, Any

import trio
from pydantic_core import to_json

from jr2_trio.actors.host import Services
from jr2_trio.authoring.config import Config
from jr2_trio.records import AuditRow, Delete, MarkRow, ProgressRow, RunRow
from jr2_trio.sandbox.port import Sandboxes
from jr2_trio.store.database import Store
from jr2_trio.wire import limits
from jr2_trio.wire.callers import DISPATCH, EVERY_SCOPE, INSTANCE, Act, Identity, WhoAmI, WorkflowNames
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound, RequestError, StoreError, Unavailable
from jr2_trio.wire.fleet import CancelledMany, CancelMany
from jr2_trio.wire.forks import Fork, ForkReport
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.labels import checked_labels
from jr2_trio.wire.runs import (
    DispatchedBy,
    ResumedAll,
    ResumeReport,
    RunFilter,
    StartedRun,
)
from jr2_trio.wire.steering import Steer, SteeringReceipt
from jr2_trio.wire.work import CheckpointView, DiffChoice, Unpublished, WorktreeChoice, WorktreeDiff, WorktreeRefs

from .agents import Agents
from .checkpoints import Checkpoints
from .clock import Clock
from .core import gates, openings
from .core import messages as m
from .core.advance import advance
from .core.state import RunState, state_of
from .event_router import EventRouter
from .feeds import FeedPublisher
from .forks import Forks
from .host import Environment, Probe
from .housekeeping import keep_house, sweep
from .keyring import Keyring
from .outbox import Outbox
from .reading import RunReader, row_of
from .restoring import resumption
from .run import HostedRun
from .runs import Restored, RunRegistry
from .start_checks import checked_input
from .telemetry import Telemetry
from .workflows import Catalog

log = logging.getLogger("jr2.runs")

_RESUME_PATIENCE = 20
_CANCELS_AT_ONCE = 64


class Orchestrator(RunReader):
    """Get one from `open_runtime`."""

    restored: Restored
    """What the latest restore did, but for the runs that a boot left for later."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        sandboxes: Sandboxes,
        work: Checkpoints,
        nursery: trio.Nursery,
        clock: Clock,
        deps: Sequence[object],
        swaps: Mapping[str, Callable[..., Any]],
        probe: Probe | None,
    ) -> None:
        self.catalog, self.sandboxes, self.clock = catalog, sandboxes, clock
        self._store, self._nursery = store, nursery
        self._feeds = FeedPublisher(nursery)
        self._telemetry = Telemetry(self.census, metrics=catalog.config().metrics)
        services = Services(clock.now, catalog.config, sandboxes, work, self, deps, swaps)
        env = Environment(clock, services, probe, self._feeds)
        self.keyring, self.outbox = Keyring(store, catalog.config, clock.now), Outbox(store, catalog.config)
        subscribers = (self._telemetry, self._feeds, self.outbox)
        self._runs = RunRegistry(store, catalog, env, nursery, subscribers, self.outbox.add_to)
        self._work, work.runs = work, self._runs
        self._forks = Forks(self._runs, work)
        self.agents = Agents(self._runs)
        self.events = EventRouter(self._runs, work)
        self.unheld = self._runs.hold.lifted
        """Set unless the store was restored, and waits for `resume_all`."""
        self.reconfigured = trio.Event()
        """Set, and replaced, at each publish."""
        self._starting: dict[str, trio.Event] = {}

    @property
    def config(self) -> Config:
        return self.catalog.config()

    @property
    def is_stopping(self) -> bool:
        return self._runs.env.is_stopping

    @property
    def not_ready(self) -> str | None:
        return "the Orchestrator is stopping" if self.is_stopping else self._store.failure

    # Its life

    async def open(self, *, raise_on_drift: bool) -> None:
        await self.keyring.load()
        await self.events.kept.load()
        await self._forks.open()
        self.restored = await self._runs.begin_restoring(raise_on_drift=raise_on_drift)
        if self.clock.can_jump:
            self._nursery.start_soon(self.clock.watch, self._rearm, name="jr2 clock")
        if self.clock.is_virtual:  # it would leap from one round to the next for ever
            await sweep(self._runs, self._work, self.events.kept, set())
        else:
            self._nursery.start_soon(keep_house, self._runs, self._work, self.events.kept, name="jr2 housekeeping")

    def _rearm(self) -> None:
        for run in self._runs.hosted.values():
            run.tree.rearm()

    async def follow_publish(self) -> Restored:
        """Follow the new Config, and try again to restore the runs that could not be."""
        self._runs.follow_limits()
        self._telemetry.configure(metrics=self.config.metrics)
        self.keyring.announce_change()
        self.reconfigured.set()
        self.reconfigured = trio.Event()
        self.restored = await self._runs.restore_stalled()
        return self.restored

    async def drain(self) -> None:
        self._runs.refuse_more()
        await self._runs.drain()
        await self._telemetry.flush()

    def close(self) -> None:
        self._runs.refuse_more()
        self.close_feeds()

    def close_feeds(self) -> None:
        self._feeds.close()

    # Changing runs

    async def start(
        self,
        workflow: str,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        labels: Mapping[str, object] | None = None,
        dispatched_by: DispatchedBy | None = None,
        caller: Identity = INSTANCE,
    ) -> StartedRun:
        """Return once the run is saved. A key with which this Caller has started a run answers with that run."""
        checked, whose = checked_labels(labels or {}), _keys_of(caller)
        if dispatched_by is not None:
            if dispatched_by.instance is None:  # one of this Orchestrator's own runs, which acts for its starter
                parent = self._runs.hosted.get(dispatched_by.run)
                caller = (parent.state.memory.started_by if parent else None) or DISPATCH
            key = f"{whose}dispatch:{_checked(dispatched_by.effect)}"
            return await self.start_once(workflow, input, key, by=dispatched_by, caller=caller, labels=checked)
        if key is not None:
            key, digest = f"{whose}key:{_checked(key)}", gates.digest([input, checked] if checked else input)
            return await self.start_once(workflow, input, key, digest=digest, caller=caller, labels=checked)
        return await self._start(workflow, input, None, None, None, caller, checked)

    async def start_once(
        self,
        workflow: str,
        input: Mapping[str, Any],
        key: str,
        *,
        digest: str | None = None,
        by: DispatchedBy | None = None,
        caller: Identity = INSTANCE,
        labels: dict[str, str] | None = None,
    ) -> StartedRun:
        """`key` begins with the kind of caller, so that no kind can take another's. A repeat must match `digest`."""
        while key in self._starting:
            await self._starting[key].wait()
        started = self._starting[key] = trio.Event()
        try:
            if (earlier := await self._store.run_started_with(key)) is not None:
                return _existing(earlier, workflow, digest)
            with trio.CancelScope(shield=True):  # or a second caller could miss the row that is being saved
                answer = await self._start(workflow, input, key, digest, by, caller, labels or {})
        finally:
            del self._starting[key]
            started.set()
        return answer

    async def _start(
        self,
        name: str,
        input: Mapping[str, Any],
        key: str | None,
        digest: str | None,
        by: DispatchedBy | None,
        caller: Identity,
        labels: dict[str, str],
    ) -> StartedRun:
        runs = self._runs
        runs.refuse_if_stopping()
        workflow = self.catalog.to_start(name)
        if workflow is None:
            raise self.no_such_workflow(name, "all" if caller == INSTANCE and by is None else ())
        run_id, instance_id = str(uuid.uuid4()), str(uuid.uuid4())
        given, unread = checked_input(workflow, input, instance_id, self.config, self.sandboxes)
        code = workflow.code
        identity = (self._store.new_run(), run_id, name, instance_id, self.clock.now(), code.fingerprint)
        row = RunRow(*identity, code.assembly, key, digest, to_json(by) if by else None)
        if runs.queue.limits != self.config.run_limits:
            runs.follow_limits()
        limit_keys: dict[str, str] = {}
        if runs.queue.limits:
            limit_keys = runs.queue.keys_of(name, given, code.chart.source.input_model)
            if not runs.queue.enter(run_id, name, limit_keys):
                row = row._replace(pending=to_json([["start", given]]))
        await runs.host(RunState(row, ProgressRow(row.run))).ask(
            m.StartRun(code, given, limit_keys, labels, caller=caller)
        )
        if unread:
            log.warning("run %s: %s has no input %s", run_id, name, ", ".join(map(repr, unread)))
        return StartedRun(run_id=run_id, instance_id=instance_id, unread=unread or None)

    async def fork(
        self, run_id: str, order: Fork, *, key: str | None = None, caller: Identity = INSTANCE
    ) -> ForkReport:
        key = key if key is None else f"{_keys_of(caller)}fork:{_checked(key)}"
        return await self._forks.fork(run_id, order, key, caller)

    async def send(
        self,
        run_id: str,
        gate: str,
        body: Mapping[str, Any],
        *,
        key: str | None = None,
        opening: int | None = None,
        caller: Identity = INSTANCE,
    ) -> None:
        message = m.SendToGate(gate, body, key if key is None else _checked(key), opening, caller=caller)
        run = self._runs.hosted.get(run_id)
        root = run and run.state.root
        if run and root and root.children and (party := gates.find(root, gate)):
            await self._work.before_answer(run, [party], is_named=opening is not None)
        found = await self._runs.find(run_id)
        if run_id in self._runs.stalled:
            why = f"run {run_id} takes no event, since {self._runs.stalled[run_id]}"
            raise Conflict(why, acceptsNow=[]) if run_id in self._runs.hold.runs else Unavailable(why)
        if isinstance(found, HostedRun):
            await found.ask(message)
        elif key is None or not gates.is_repeat(state_of(found).memory, message):
            if opening is not None:
                openings.refuse_stale(found.row, state_of(found).memory, gate, None, opening)
            raise gates.not_open(found.row, None, gate)

    async def steer(
        self, run_id: str, order: Steer, *, key: str | None = None, caller: Identity = INSTANCE
    ) -> SteeringReceipt:
        key, digest = key if key is None else _checked(key), gates.digest(order.model_dump())
        key = key and f"{_keys_of(caller)}{key}"
        return await self.agents.steer(run_id, m.SteerAgent(order, key, digest, caller=caller))

    async def cancel(self, run_id: str, *, keep: bool = False, caller: Identity = INSTANCE) -> list[Unpublished]:
        """Returns the work that its Repos lack. A run that is unknown or has ended stays as it is."""
        try:
            found = await self._runs.find(run_id)
        except NotFound:
            return []
        if row_of(found).status in ("active", "drifted"):
            found = self._runs.hosting(found)
            await found.ask(m.CancelRun(keep, caller=caller))
            await self._work.after_cancel(found)
        memory = (found.state if isinstance(found, HostedRun) else state_of(found)).memory
        return [each for record in memory.workspaces.values() for each in record.unpublished()]

    async def cancel_runs(
        self, which: CancelMany, *, within: WorkflowNames = "all", caller: Identity = INSTANCE
    ) -> CancelledMany:
        filters = which.model_dump(include={"workflow", "labels", "caller", "state", "since"}, by_alias=False)
        if not (which.all or which.run_ids is not None or any(filters.values())):
            raise BadRequest("give a filter or runIds. To cancel every active run, say so with `all`.")
        ids = await self._ids(RunFilter(**filters), within)
        if which.run_ids is not None:
            ids = list(filter(set(which.run_ids).__contains__, ids))
        if which.dry_run:
            return CancelledMany(run_ids=ids, dry_run=True)
        waiting, done, refusals = iter(ids), set[str](), list[RequestError]()

        async def cancel_some() -> None:
            for run_id in waiting:  # newest first, so that the queue admits none that is about to go
                try:
                    await self.cancel(run_id, keep=which.keep, caller=caller)
                    if row_of(await self._runs.find(run_id)).status == "cancelled":
                        done.add(run_id)
                except (RequestError, StoreError) as error:
                    refusals.append(Unavailable(f"only some of the runs were cancelled, so ask again: {error}"))
                    return

        async with trio.open_nursery() as nursery:
            for _ in ids[:_CANCELS_AT_ONCE]:
                nursery.start_soon(cancel_some)
        if refusals:
            raise refusals[0]
        return CancelledMany(run_ids=list(filter(done.__contains__, ids)), dry_run=False)

    async def resume(
        self, run_id: str, *, upgrade: bool = False, dry_run: bool = False, caller: Identity = INSTANCE
    ) -> ResumeReport:
        if run_id not in self._runs.hold.runs:
            return await self._resume(run_id, upgrade, dry_run, caller)
        row = row_of(await self._runs.find(run_id))
        if not row.is_queued and row.status in ("active", "error", "drifted"):
            held = {"was_held": True, "lost_workspace": await self._work.has_lost_workspace(run_id) or None}
            return (await self._resume(run_id, upgrade, dry_run, caller)).model_copy(update=held)
        if not dry_run:  # it has no step to go on from, only a turn in the queue or duties
            audit = AuditRow(self.clock.now(), "resume", to_json(caller), row.workflow, run_id, None)
            with trio.CancelScope(shield=True):
                await self._runs.hold.release([run_id], audit)
                await self._runs.restore_released([run_id])
        return ResumeReport(
            run_id=run_id, dry_run=dry_run, was=row.status, status=row.status, value=None, changes=[], was_held=True
        )

    async def resume_all(self, *, dry_run: bool = False, caller: Identity = INSTANCE) -> ResumedAll:
        """Lift the hold on a restored store."""
        self._runs.refuse_if_stopping()
        lost = [each for each in sorted(self._runs.hold.runs) if await self._work.has_lost_workspace(each)]
        held = ResumedAll(was_held=not self.unheld.is_set(), run_ids=sorted(self._runs.hold.runs), lost=lost or None)
        if held.was_held and not dry_run:
            audit = AuditRow(self.clock.now(), "resume", to_json(caller), None, None, to_json({"all": True}))
            with trio.CancelScope(shield=True):  # or runs that are no longer held would not be running either
                await self._runs.hold.lift(audit)
                await self._runs.restore_released(held.run_ids)
        return held

    async def _resume(self, run_id: str, upgrade: bool, dry_run: bool, caller: Identity) -> ResumeReport:
        if self.config.run_limits:
            await self.wait_restored()
        with trio.move_on_after(_RESUME_PATIENCE):
            while True:
                self._runs.refuse_if_stopping()
                stored, found = await self._runs.stored(run_id), await self._runs.find(run_id)
                state = found.state if isinstance(found, HostedRun) else state_of(found)
                request = resumption(state, stored, self.catalog, self.clock.now(), upgrade=upgrade, caller=caller)
                if isinstance(found, HostedRun) and not dry_run and found.tree.is_calling:
                    await found.wait_change()
                    continue
                self._runs.queue.reenter(state, dry_run=dry_run)
                report = self._rehearse(state, request) if dry_run else await self._runs.hosting(found).ask(request)
                if report is not None:
                    return report
        raise Conflict("an @effect of the run is being called, and moving the run would cut it. Ask again later.")

    def _rehearse(self, state: RunState, request: m.ResumeRun) -> ResumeReport | None:
        commit = advance(state, [request], self.clock.now())
        if commit.draft.fault is not None:
            raise Conflict(f"run {state.row.id} would end in error again: {commit.draft.fault}")
        if isinstance(reply := commit.replies[0], RequestError):
            raise reply
        report: ResumeReport | None = reply
        return report and report.model_copy(update={"dry_run": True})

    # Reading a run's work

    async def diff(self, run_id: str, choice: DiffChoice) -> WorktreeDiff:
        return await self._work.diff(run_id, choice)

    async def worktrees(self, run_id: str, choice: WorktreeChoice) -> list[WorktreeRefs]:
        return await self._work.worktrees(run_id, choice)

    async def write_export(self, run_id: str, choice: WorktreeChoice, into: IO[bytes]) -> None:
        await self._work.write_export(run_id, choice, into)

    async def checkpoints(self, run_id: str) -> list[CheckpointView]:
        return await self._work.listing(run_id)

    def metrics(self) -> bytes | None:
        """In Prometheus's text format, if the Config asks for them."""
        return self._telemetry.metrics.text() if self._telemetry.metrics else None

    # Callers

    async def whoami(self) -> WhoAmI:
        return WhoAmI.of(INSTANCE, EVERY_SCOPE)

    async def mint_token(self, name: str, /, *, rotate: bool) -> str:
        return await self.keyring.mint(name, rotate=rotate)

    async def revoke_token(self, name: str, /) -> None:
        await self.keyring.revoke(name)

    async def record(self, caller: Identity, action: Act, workflow: str | None = None, **detail: object) -> None:
        """Put in the audit something that belongs to no run."""
        await self._store.save([AuditRow(self.clock.now(), action, to_json(caller), workflow, None, to_json(detail))])

    # For publishing and triggers

    async def assembly_holders(self) -> dict[str, dict[str, str]]:
        """By Assembly, the status of each run that is live or could be resumed."""
        await self._store.save([])  # so that an upgrade whose save is in flight is counted
        holders: dict[str, dict[str, str]] = {}
        rows = [run.state.row for run in self._runs.hosted.values()]
        unsaved = [(row.assembly, row.id, row.status) for row in rows if row.assembly]
        for assembly, run_id, status in [*await self._store.assembly_holders(), *unsaved]:
            holders.setdefault(assembly, {})[run_id] = status
        return holders

    async def code_of_runs(self) -> list[tuple[str, str]]:
        return await self._store.code_of_runs()

    async def active_besides(self, prefix: str, key: str) -> list[str]:
        """The active runs whose start keys have that prefix, but for that key's own."""
        return await self._store.ids_active_besides(prefix, key)

    async def mark(self, kind: str, key: str) -> Any:
        """A small JSON value that belongs to no run, or None."""
        return await self._store.mark(kind, key)

    async def marks(self, kind: str) -> dict[str, Any]:
        return await self._store.marks(kind)

    async def set_mark(self, kind: str, key: str, value: object, *, expires: float | None = None) -> None:
        """None deletes it."""
        await self._store.save(
            [Delete(MarkRow, (kind, key)) if value is None else MarkRow(kind, key, expires, to_json(value))]
        )

    # Feeds

    @asynccontextmanager
    async def watch_run(
        self, run_id: str, *, after: int | None = None
    ) -> AsyncIterator[trio.MemoryReceiveChannel[Frame]]:
        """The saved frames since `after`, the status, then each frame as it is saved, until the run ends."""
        found = await self._readable(run_id)
        with self._feeds.reader_of_run(run_id) as reader:
            row, last = row_of(found), (found.state if isinstance(found, HostedRun) else found).progress.frames
            is_ending = isinstance(found, HostedRun) and row.status != "active" and not found.has_ended
            has_more = row.is_queued or is_ending or (isinstance(found, HostedRun) and found.state.is_live)
            opening = [] if is_ending else [Frame("status", self._view(found).model_dump(mode="json"), last)]
            if not has_more and row.status == "active":
                opening.append(Frame("gone", {"runId": run_id}))
            if after is not None and after < last:
                missed, is_whole = await self._store.frames_after(row.run, after)
                gap = [] if is_whole else [Frame("gap", {"kind": "gap", "after": after})]
                opening[:0] = gap + [Frame(name, data, number) for number, name, data in missed if number <= last]
            reader.open_with(opening)
            if not has_more:
                reader.close()
            elif isinstance(found, HostedRun):
                found.alert_turns()
            yield reader.frames

    @asynccontextmanager
    async def watch_workflow(self, name: str) -> AsyncIterator[trio.MemoryReceiveChannel[Frame]]:
        """Open-band frames: every live run, then each change."""
        await self.wait_restored()
        with self._feeds.reader_of_workflow(name) as reader:
            reader.open_with([Frame("runs", await self.observations(name))])
            yield reader.frames


def _checked(key: str) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= limits.KEY_LENGTH or not key.isprintable():
        raise BadRequest(f"an idempotency key is printable text of 1 to {limits.KEY_LENGTH} characters.")
    return key


def _keys_of(caller: Identity) -> str:
    """What its idempotency keys are saved under, so that no Caller can take another's, or learn of it."""
    return "" if caller == INSTANCE else f"caller:{caller.id} "


def _existing(row: RunRow, workflow: str, digest: str | None) -> StartedRun:
    if row.workflow != workflow:
        raise Conflict(f"that key has started a run of {row.workflow}. Use another key.")
    if row.start_digest not in (None, digest):
        raise Conflict(f"that key has started run {row.id}, with another input. Use a new key for this one.")
    return StartedRun(run_id=row.id, instance_id=row.instance_id, existing=True)
