"""The half of the facade that changes nothing. `within` names the only Workflows that an answer may tell of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import trio

from jr2_trio.records import RunRow, StoredRun
from jr2_trio.statechart.parties import Party
from jr2_trio.store.database import Store
from jr2_trio.wire import limits
from jr2_trio.wire.agents import ConversationEntry
from jr2_trio.wire.base import Json
from jr2_trio.wire.callers import (
    INSTANCE,
    AuditEntry,
    AuditFilter,
    Identity,
    WorkflowNames,
    covers,
)
from jr2_trio.wire.errors import BadRequest, NotFound
from jr2_trio.wire.fleet import UsageFilter, UsageTotal
from jr2_trio.wire.runs import (
    HistoryStep,
    OpenGate,
    Resolved,
    RunDetail,
    RunFilter,
    RunStatus,
    TaskNode,
)

from . import views
from .clock import Clock
from .core import gates, journal
from .core.attribution import refusal_of
from .core.state import RunState
from .forks import Forks
from .pacing import paced_map, pacer
from .restore_hold import REASON
from .run import HostedRun
from .runs import RunRegistry
from .telemetry.observer import Census
from .workflows import Catalog, Workflow

_CONVERSATION_PAGE = 1000
_VIEWS_AT_ONCE = 50


class RunReader:
    catalog: Catalog
    clock: Clock
    _store: Store
    _runs: RunRegistry
    _forks: Forks

    @property
    def workflows(self) -> Mapping[str, Workflow]:
        return self.catalog.current() or {}

    def no_such_workflow(self, name: str, within: WorkflowNames) -> NotFound:
        known = ", ".join(each for each in self.workflows if covers(within, each)) or "none"
        return NotFound(f"there is no Workflow {name!r:.200}." + (f" There are: {known}." if within else ""))

    def _view(self, found: HostedRun | StoredRun) -> RunStatus:
        if isinstance(found, HostedRun):
            return views.live_status(found.state)
        return views.stored_status(
            found, REASON if found.row.id in self._runs.hold.runs else self._runs.stalled.get(found.row.id)
        )

    async def _readable(self, run_id: str) -> HostedRun | StoredRun:
        found = await self._runs.find(run_id)
        is_unread = isinstance(found, HostedRun) and found.state.snapshot is None and not found.state.row.is_queued
        return await self._runs.stored(run_id) if is_unread else found

    async def stored(self, run_id: str) -> StoredRun:
        """The run's rows."""
        return await self._runs.stored(run_id)

    async def stalled(self) -> list[tuple[StoredRun, str]]:
        """The runs that are active but could not be restored, each with the reason."""
        await self.wait_restored()
        reasons = dict(self._runs.stalled)
        return [(each, reasons[each.row.id]) for each in await self._store.runs(list(reasons))] if reasons else []

    async def workflow_of(self, run_id: str) -> str | None:
        run = self._runs.hosted.get(run_id)
        return run.state.row.workflow if run else await self._store.workflow_of(run_id)

    async def status(self, run_id: str, *, caller: Identity = INSTANCE) -> RunDetail:
        forks = await self._forks.of(run_id)
        found = await self._readable(run_id)
        gate_views, stopping = [], None
        if isinstance(found, HostedRun):
            now, stopping = self.clock.now(), found.tree.stopping or None
            gate_views = [views.gate_view(gate, found.state, now, caller) for gate in found.state.gates()]
        return RunDetail.model_construct(**self._view(found).__dict__, gates=gate_views, stopping=stopping, forks=forks)

    async def wait_ended(self, run_id: str) -> RunStatus:
        """Return once the run is anything but active, and its tasks have been joined."""
        while True:
            found = await self._runs.find(run_id)
            if found.has_ended if isinstance(found, HostedRun) else found.row.status != "active":
                return self._view(await self._readable(run_id))
            self._runs.refuse_if_stopping()
            if isinstance(found, HostedRun):
                await found.wait_ended()
                if found.has_ended and found.state.snapshot is not None:
                    return views.live_status(found.state)
            elif found.row.is_queued:
                await self._runs.queue.wait_called(run_id)
            else:  # it is waiting to be restored
                await trio.sleep(1)

    async def _ids(self, wanted: RunFilter, within: WorkflowNames) -> list[str]:
        if wanted.before and within != "all" and not covers(within, await self.workflow_of(wanted.before) or ""):
            return []  # as for a run that does not exist
        ids, below = await self._store.ids_matching(wanted, within, None)
        while below is not None and (wanted.limit is None or len(ids) < wanted.limit):
            more, below = await self._store.ids_matching(wanted, within, below)
            ids += more
        return ids[: wanted.limit]

    async def runs(self, wanted: RunFilter, *, within: WorkflowNames = "all") -> list[RunStatus]:
        """Newest first. Ended runs come a page at a time, even if no limit is given."""
        if wanted.limit is None and wanted.status != "active":
            wanted = wanted.model_copy(update={"limit": limits.RUNS_PER_PAGE})
        ids, hosted = await self._ids(wanted, within), self._runs.hosted
        statuses: list[RunStatus] = []
        for start in range(0, len(ids), _VIEWS_AT_ONCE):
            page = ids[start : start + _VIEWS_AT_ONCE]
            found: dict[str, HostedRun | StoredRun] = {
                id: hosted[id] for id in page if id in hosted and hosted[id].state.snapshot
            }
            found |= {each.row.id: each for each in await self._store.runs([id for id in page if id not in found])}
            statuses += [
                self._view(found[id])
                for id in page
                if id in found and wanted.status in (None, row_of(found[id]).status)
            ]
        return statuses

    @property
    def is_restored(self) -> bool:
        return self._runs.is_restored

    async def wait_restored(self) -> None:
        """Return once the runs that the boot left for later have been restored."""
        await self._runs.wait_restored()

    async def _live(self, workflow: str | None) -> list[RunState]:
        """Oldest first. After the restore, there is no checkpoint before they are taken."""
        await self.wait_restored()
        self._runs.refuse_if_stopping()  # its runs are losing their tasks, so the list would be short
        states = (run.state for run in self._runs.hosted.values())
        live = [state for state in states if state.is_live and workflow in (None, state.row.workflow)]
        return sorted(live, key=lambda state: state.row.run)

    async def observations(self, workflow: str) -> list[Json]:
        """Each a `RunObservation` in wire form."""
        return await paced_map(views.observation, await self._live(workflow))

    async def gates(
        self,
        *,
        workflow: str | None = None,
        meta: Mapping[str, Any] | None = None,
        limit: int | None = None,
        attention: bool = False,
        within: WorkflowNames = "all",
        caller: Identity = INSTANCE,
    ) -> list[OpenGate]:
        """The open Gates, oldest run first, whose `meta` has all of these items.

        With `attention`, only those that wait for this Caller.
        """
        found, pace = [], pacer()
        for state in await self._live(workflow):
            for gate in state.gates() if covers(within, state.row.workflow) else ():
                if gates.has_meta(gate, meta or {}) and (not attention or _waits_for(caller, gate, state)):
                    view = views.gate_view(gate, state, self.clock.now(), caller)
                    found.append(
                        OpenGate(
                            **view.__dict__,
                            run_id=state.row.id,
                            workflow=state.row.workflow,
                            started_by=state.memory.started_by,
                        )
                    )
                    if len(found) == limit:
                        return found
            await pace()
        return found

    def census(self) -> Census:
        live = Counter(dict.fromkeys(self.workflows, 0))
        live.update(run.state.row.workflow for run in self._runs.hosted.values() if run.state.is_live)
        return Census(live, self._runs.queue.lengths.copy(), len(self._runs.stalled), self._store.failure is None)

    async def count_gates(self, within: WorkflowNames, caller: Identity) -> Counter[str]:
        """How many wait for this Caller, for each Workflow that has a live run."""
        counts, pace = Counter[str](), pacer()
        for state in await self._live(None):
            if covers(within, name := state.row.workflow):
                counts[name] += sum(_waits_for(caller, gate, state) for gate in state.gates())
            await pace()
        return counts

    async def resolve(self, prefix: str, *, within: WorkflowNames = "all") -> Resolved:
        if len(prefix) < limits.PREFIX_LENGTH:
            raise BadRequest(f"give at least {limits.PREFIX_LENGTH} characters of the run's id.")
        ids = await self._store.ids_starting_with(prefix, limits.PREFIX_MATCHES + 1, within)
        return Resolved(prefix=prefix, run_ids=ids[: limits.PREFIX_MATCHES], truncated=len(ids) > limits.PREFIX_MATCHES)

    async def tree(self, run_id: str) -> TaskNode:
        found = await self._runs.find(run_id)
        if not isinstance(found, HostedRun):
            raise NotFound(f"run {run_id} is {found.row.standing} and has no tasks.")
        await trio.lowlevel.checkpoint()  # a run that was restored a moment ago has yet to open its nursery
        return found.read_tree()

    async def history(self, run_id: str, *, after: int = 0) -> list[HistoryStep]:
        row = row_of(await self._runs.find(run_id))
        return [journal.history_step(step) for step in await self._store.steps(row.run, after)]

    async def conversation(self, run_id: str, *, after: int = 0) -> list[ConversationEntry]:
        row = row_of(await self._runs.find(run_id))
        entries = await self._store.conversation(row.run, after, _CONVERSATION_PAGE)
        return [ConversationEntry(number=number, **entry) for number, entry in entries]

    async def audit(self, wanted: AuditFilter, /, *, within: WorkflowNames = "all") -> list[AuditEntry]:
        return await self._store.audit(wanted, within)

    async def usage(self, wanted: UsageFilter, /, *, within: WorkflowNames = "all") -> list[UsageTotal]:
        return await self._store.usage(wanted, within)


def row_of(found: HostedRun | StoredRun) -> RunRow:
    return found.state.row if isinstance(found, HostedRun) else found.row


def _waits_for(caller: Identity, gate: Party, state: RunState) -> bool:
    return not gate.invocation.invoke.policy.quiet and refusal_of(gate, state.memory, caller) is None
