"""What can be asked of an Orchestrator. Answers are wire types, and refusals are `RequestError`s."""

from __future__ import annotations

import logging
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import trio
from pydantic_core import to_json

from jr2_trio.actors.host import Cause
from jr2_trio.store import reads
from jr2_trio.store.records import RunRow, StoredRun
from jr2_trio.store.writes import Save
from jr2_trio.wire import limits
from jr2_trio.wire.agents import ConversationEntry
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound, RequestError, Unavailable
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.runs import (
    DispatchedBy,
    HistoryStep,
    OpenGate,
    Resolved,
    ResumeReport,
    RunDetail,
    RunFilter,
    RunObservation,
    RunStatus,
    Started,
    TaskNode,
)

from . import gates, journal, memos, restoring, views
from .batch import Batch
from .home import Home
from .run import Run
from .workflows import Workflow

if TYPE_CHECKING:
    from jr2_trio.sandbox.port import Sandboxes

    from .agents import Agents

log = logging.getLogger("jr2.runs")

_RESUME_PATIENCE = 20
_CONVERSATION_PAGE = 1000
_VIEWS_AT_ONCE = 200


class Orchestrator:
    """Get one from `open_runtime`."""

    restored: restoring.Restored
    """What the latest restore did."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._starting: dict[str, trio.Event] = {}

    @property
    def workflows(self) -> Mapping[str, Workflow]:
        return self.home.catalog.current() or {}

    @property
    def sandboxes(self) -> Sandboxes:
        return self.home.services.sandboxes

    @property
    def agents(self) -> Agents:
        from .agents import Agents

        return Agents(self.home)

    @property
    def not_ready(self) -> str | None:
        return "the Orchestrator is stopping" if self.home.stopping else self.home.store.writer.failure

    def close_feeds(self) -> None:
        self.home.feeds.close()

    # Changing runs

    async def start(
        self,
        workflow: str,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        dispatched_by: DispatchedBy | None = None,
    ) -> Started:
        """Return once the run is saved. A key that has started a run answers with that run."""
        if dispatched_by is not None:
            return await self.start_once(workflow, input, f"dispatch:{_checked(dispatched_by.effect)}", dispatched_by)
        if key is not None:
            return await self.start_once(workflow, input, f"key:{_checked(key)}")
        return await self._start(workflow, input, None, None)

    async def start_once(
        self, workflow: str, input: Mapping[str, Any], key: str, by: DispatchedBy | None = None
    ) -> Started:
        """`key` begins with the kind of caller, so that no kind can take another's."""
        while key in self._starting:
            await self._starting[key].wait()
        started = self._starting[key] = trio.Event()
        try:
            if (earlier := await self.home.store.read(reads.by_start_key, key)) is not None:
                return _existing(earlier, workflow)
            with trio.CancelScope(shield=True):  # or a second caller could miss the row that is being saved
                answer = await self._start(workflow, input, key, by)
        finally:
            del self._starting[key]
            started.set()
        return answer

    async def _start(self, name: str, input: Mapping[str, Any], key: str | None, by: DispatchedBy | None) -> Started:
        home = self.home
        home.refuse_if_stopping()
        workflow = home.catalog.to_start(name)
        if workflow is None:
            raise NotFound(f"there is no Workflow {name!r:.200}. There are: {', '.join(self.workflows) or 'none'}.")
        run_id, instance_id = str(uuid.uuid4()), str(uuid.uuid4())
        try:
            given = workflow.door(input, instance_id)
        except RequestError:
            raise
        except (Exception, SystemExit) as error:  # the input model's validators are user code
            log.exception("a validator of the input of %s raised", name)
            raise BadRequest(f"checking the input of {name} raised {type(error).__name__}: {error}") from None
        identity = (home.store.new_run(), run_id, name, instance_id, home.clock.now(), workflow.fingerprint)
        row = RunRow(*identity, workflow.assembly, key, to_json(by) if by else None)
        row = home.queue.enter(row, given, workflow.chart.source.input_model)
        run = home.host(StoredRun(row), workflow)
        run.is_stored = False
        await run.ask(lambda batch: home.queue.begin(batch, given))
        return Started(run_id=run_id, instance_id=instance_id)

    async def send(self, run_id: str, gate: str, body: Mapping[str, Any], *, key: str | None = None) -> None:
        if key is not None:
            _checked(key)
        run = await self.home.find(run_id)
        if isinstance(run, Run):
            await run.ask(lambda batch: gates.deliver(batch, gate, body, key))
        elif run_id in self.home.stalled:
            raise Unavailable(f"run {run_id} takes no event, since {self.home.stalled[run_id]}")
        elif key is None or memos.RECEIPT + gates.receipt_key(key) not in run.memos:
            raise gates.not_open(run.row, None, gate)

    async def cancel(self, run_id: str, *, keep: bool = False) -> None:
        """A run that is unknown or has ended stays as it is."""

        def cancel(batch: Batch) -> None:
            if batch.row.status in ("active", "drifted"):
                batch.note("jr2.cancel")
                batch.end("cancelled", Cause.CANCEL_KEEP if keep else Cause.CANCEL)
                batch.afterwards.append(lambda: self._unstall(run_id))

        try:
            run = await self.home.find(run_id)
        except NotFound:
            return
        if run.row.status in ("active", "drifted"):
            await self.home.hosting(run).ask(cancel)

    async def resume(self, run_id: str, *, upgrade: bool = False, dry_run: bool = False) -> ResumeReport:
        def resume(stored: StoredRun, batch: Batch) -> ResumeReport:
            self.home.queue.reenter(batch.run, dry_run=dry_run)
            return restoring.resume(batch, stored, upgrade=upgrade, dry_run=dry_run)

        with trio.move_on_after(_RESUME_PATIENCE):
            while True:
                stored = await self.home.stored(run_id)
                run = self.home.hosting(await self.home.find(run_id))
                try:
                    report = await run.ask(partial(resume, stored))
                except restoring.Busy:
                    if run.tasks.is_calling:
                        await run.wait_saved()
                    continue
                if not dry_run:
                    self._unstall(run_id)
                return report
        raise restoring.Busy

    def _unstall(self, run_id: str) -> None:
        self.home.stalled.pop(run_id, None)

    async def restore_waiting(self) -> restoring.Restored:
        """After a publish: follow the new Config, and try again to restore the runs that could not be."""
        home = self.home
        home.follow_config()
        waiting = await home.store.read(reads.by_ids, list(home.stalled))
        waiting = [stored for stored in waiting if stored.row.id in home.stalled and stored.row.id not in home.runs]
        self.restored = restoring.restore(home, waiting)
        return self.restored

    # Reading runs

    def _view(self, run: Run | StoredRun) -> RunStatus:
        if isinstance(run, Run):
            return views.live_status(run)
        return views.stored_status(run, self.home.stalled.get(run.row.id))

    async def _readable(self, run_id: str) -> Run | StoredRun:
        run = await self.home.find(run_id)
        is_unread = isinstance(run, Run) and run.snapshot is None and not run.row.is_queued
        return await self.home.stored(run_id) if is_unread else run

    async def status(self, run_id: str) -> RunDetail:
        run = await self._readable(run_id)
        open_gates = views.open_gates(run) if isinstance(run, Run) else []
        gate_views = [views.gate_view(gate, run.moment()) for gate in open_gates] if isinstance(run, Run) else []
        return RunDetail.model_construct(**self._view(run).__dict__, gates=gate_views)

    async def wait_ended(self, run_id: str) -> RunStatus:
        """Return once the run is anything but active."""
        while (run := await self.home.find(run_id)).row.status == "active":
            self.home.refuse_if_stopping()
            if isinstance(run, Run):
                await run.wait_ended()
                if run.row.status != "active" and run.snapshot is not None:
                    return views.live_status(run)
            elif run.row.is_queued:
                await self.home.queue.wait_called(run_id)
            else:  # it is waiting to be restored
                await trio.sleep(1)
        return self._view(await self._readable(run_id))

    async def runs(self, wanted: RunFilter) -> list[RunStatus]:
        """Newest first. Ended runs come a page at a time, even if no limit is given."""
        home = self.home
        if wanted.limit is None and wanted.status != "active":
            wanted = wanted.model_copy(update={"limit": limits.RUNS_PER_PAGE})
        ids = await home.store.read(reads.matching, wanted)
        found: list[RunStatus] = []
        for start in range(0, len(ids), _VIEWS_AT_ONCE):
            page = ids[start : start + _VIEWS_AT_ONCE]
            runs: dict[str, Run | StoredRun] = {id: run for id in page if (run := home.runs.get(id)) and run.snapshot}
            unhosted = [id for id in page if id not in runs]
            runs |= {stored.row.id: stored for stored in await home.store.read(reads.by_ids, unhosted)}
            found += [
                self._view(runs[id]) for id in page if id in runs and wanted.status in (None, runs[id].row.status)
            ]
        return found

    def _live(self, workflow: str | None) -> list[Run]:
        return [run for run in self.home.runs.values() if run.is_live and workflow in (None, run.row.workflow)]

    async def observations(self, workflow: str) -> list[RunObservation]:
        return self._observations(workflow)

    def _observations(self, workflow: str) -> list[RunObservation]:
        return [views.live_status(run, with_context=False).observed() for run in self._live(workflow)]

    async def gates(
        self, *, workflow: str | None = None, meta: Mapping[str, Any] | None = None, limit: int | None = None
    ) -> list[OpenGate]:
        """The open Gates, oldest run first, whose `meta` has all of these items."""
        found = []
        for count, run in enumerate(self._live(workflow), 1):
            for gate in views.open_gates(run):
                if views.has_meta(gate, meta or {}):
                    view = views.gate_view(gate, run.moment())
                    found.append(OpenGate(**view.__dict__, run_id=run.row.id, workflow=run.row.workflow))
                    if len(found) == limit:
                        return found
            if count % _VIEWS_AT_ONCE == 0:
                await trio.lowlevel.checkpoint()
        return found

    async def resolve(self, prefix: str) -> Resolved:
        if len(prefix) < limits.PREFIX_LENGTH:
            raise BadRequest(f"give at least {limits.PREFIX_LENGTH} characters of the run's id.")
        ids = await self.home.store.read(reads.starting_with, prefix, limits.PREFIX_MATCHES + 1)
        return Resolved(prefix=prefix, run_ids=ids[: limits.PREFIX_MATCHES], truncated=len(ids) > limits.PREFIX_MATCHES)

    async def tree(self, run_id: str) -> TaskNode:
        run = await self.home.find(run_id)
        if not isinstance(run, Run):
            raise NotFound(f"run {run_id} is {views.standing(run.row)} and has no tasks.")
        await trio.lowlevel.checkpoint()  # a run that was restored a moment ago has yet to open its nursery
        return run.tasks.read()

    async def history(self, run_id: str, *, after: int = 0) -> list[HistoryStep]:
        run = await self.home.find(run_id)
        return [journal.history_step(step) for step in await self.home.store.read(reads.steps, run.row.run, after)]

    async def conversation(self, run_id: str, *, after: int = 0) -> list[ConversationEntry]:
        run = await self.home.find(run_id)
        entries = await self.home.store.read(reads.conversation, run.row.run, after, _CONVERSATION_PAGE)
        return [ConversationEntry(number=number, **entry) for number, entry in entries]

    # For publishing

    async def assembly_holders(self) -> dict[str, dict[str, str]]:
        """By Assembly, the status of each run that is live or could be resumed."""
        await self.home.store.save(Save(0))  # so that an upgrade whose save is in flight is counted
        holders: dict[str, dict[str, str]] = {}
        unsaved = [(r.row.assembly, r.row.id, r.row.status) for r in self.home.runs.values() if r.row.assembly]
        for assembly, run_id, status in [*await self.home.store.read(reads.assembly_holders), *unsaved]:
            holders.setdefault(assembly, {})[run_id] = status
        return holders

    # Feeds

    @asynccontextmanager
    async def watch_run(
        self, run_id: str, *, after: int | None = None
    ) -> AsyncIterator[trio.MemoryReceiveChannel[Frame]]:
        """The saved frames since `after`, the status, then each frame as it is saved, until the run ends."""
        feeds = self.home.feeds
        run = await self._readable(run_id)
        with feeds.subscribed(feeds.of_run, run_id) as reader:
            last, is_live = run.progress.frames, run.row.is_queued or (isinstance(run, Run) and run.is_live)
            opening = [Frame("status", self._view(run).model_dump(mode="json"), last)]
            if not is_live and run.row.status == "active":
                opening.append(Frame("gone", {"runId": run_id}))
            if after is not None and after < last:
                missed, is_whole = await self.home.store.read(reads.frames_after, run.row.run, after)
                gap = [] if is_whole else [Frame("gap", {"kind": "gap", "after": after})]
                opening[:0] = gap + [Frame(name, data, number) for number, name, data in missed if number <= last]
            reader.open_with(opening)
            if not is_live or run.row.status != "active":
                reader.close()
            yield reader.frames

    @asynccontextmanager
    async def watch_workflow(self, name: str) -> AsyncIterator[trio.MemoryReceiveChannel[Frame]]:
        """Open-band frames: every live run, then each change."""
        feeds = self.home.feeds
        with feeds.subscribed(feeds.of_workflow, name) as reader:
            reader.open_with([Frame("runs", [each.model_dump(mode="json") for each in self._observations(name)])])
            yield reader.frames


def _checked(key: str) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= limits.KEY_LENGTH or not key.isprintable():
        raise BadRequest(f"an idempotency key is printable text of 1 to {limits.KEY_LENGTH} characters.")
    return key


def _existing(row: RunRow, workflow: str) -> Started:
    if row.workflow != workflow:
        raise Conflict(f"that key has started a run of {row.workflow}. Use another key.")
    return Started(run_id=row.id, instance_id=row.instance_id, existing=True)
