"""The interface that `open_orchestrator` and `connect` share: the Orchestrator, a run, and a run's feed.

It also runs under asyncio, so it waits only through anyio. `connect_sync` has each public method of these classes.
"""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from datetime import datetime
from pathlib import Path
from typing import IO, Protocol

import anyio
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from jr2_harness.protocol.backoff import pauses
from jr2_trio import exporting
from jr2_trio.wire import limits
from jr2_trio.wire.base import Json
from jr2_trio.wire.bodies import read_key, read_model, read_object
from jr2_trio.wire.callers import Act, AuditEntry, AuditFilter, WhoAmI
from jr2_trio.wire.errors import BadRequest, Conflict, TooLarge, Unavailable
from jr2_trio.wire.fleet import CancelledMany, CancelMany, UsageFilter, UsageKey, UsageTotal
from jr2_trio.wire.forks import Fork, ForkReport
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.labels import checked_labels
from jr2_trio.wire.runs import (
    GateView,
    OpenGate,
    ResumedAll,
    ResumeReport,
    RunDetail,
    RunFilter,
    RunStatus,
    StartedRun,
    Status,
)
from jr2_trio.wire.steering import Steer, SteeringReceipt
from jr2_trio.wire.work import DiffChoice, Exported, Unpublished, WorktreeChoice, WorktreeDiff, WorktreeRefs

Payload = BaseModel | Mapping[str, object]
Labels = Mapping[str, str | int]

_LONGEST_PAUSE = 2


class Calls(Protocol):
    """What an Orchestrator answers, in process or over HTTP."""

    async def start(
        self, workflow: str, input: dict[str, Json], /, *, key: str | None, labels: dict[str, str]
    ) -> StartedRun: ...
    async def status(self, run_id: str, /) -> RunDetail: ...
    async def runs(self, which: RunFilter, /) -> list[RunStatus]: ...
    async def gates(self, *, workflow: str | None, meta: dict[str, Json] | None, attention: bool) -> list[OpenGate]: ...
    async def cancel_runs(self, which: CancelMany, /) -> CancelledMany: ...
    async def usage(self, which: UsageFilter, /) -> list[UsageTotal]: ...
    async def audit(self, which: AuditFilter, /) -> list[AuditEntry]: ...
    async def whoami(self) -> WhoAmI: ...
    async def mint_token(self, name: str, /, *, rotate: bool) -> str: ...
    async def revoke_token(self, name: str, /) -> None: ...
    async def send(
        self, run_id: str, gate: str, body: dict[str, Json], /, *, key: str | None, opening: int | None
    ) -> None: ...
    async def steer(self, run_id: str, order: Steer, /, *, key: str | None) -> SteeringReceipt: ...
    async def cancel(self, run_id: str, /, *, keep: bool) -> list[Unpublished]: ...
    async def diff(self, run_id: str, choice: DiffChoice, /) -> WorktreeDiff: ...
    async def worktrees(self, run_id: str, choice: WorktreeChoice, /) -> list[WorktreeRefs]: ...
    async def write_export(self, run_id: str, choice: WorktreeChoice, into: IO[bytes], /) -> None: ...
    async def fork(self, run_id: str, order: Fork, /, *, key: str | None) -> ForkReport: ...
    async def resume(self, run_id: str, /, *, upgrade: bool, dry_run: bool) -> ResumeReport: ...
    async def resume_all(self, *, dry_run: bool) -> ResumedAll: ...
    def watch_run(self, run_id: str, /, *, after: int | None) -> AbstractAsyncContextManager[AsyncIterator[Frame]]: ...


class Jr2:
    """An Orchestrator. A refusal is a RequestError, of the same class in process and over HTTP."""

    def __init__(self, calls: Calls, *, may_return: bool) -> None:
        self._calls = calls
        self._may_return = may_return

    async def start(
        self, workflow: str, input: Payload | None = None, *, key: str | None = None, labels: Labels | None = None
    ) -> Run:
        """Start a run, and return once it is saved. A repeat with the same `key` gives the same run."""
        started = await self._calls.start(
            workflow, _as_json(input or {}, "the input"), key=read_key(key), labels=checked_labels(labels or {})
        )
        if started.unread and self._may_return:  # In process, the Orchestrator's own warning is this program's.
            logging.getLogger("jr2.client").warning(
                "%s has no input %s", workflow, ", ".join(map(repr, started.unread))
            )
        return self.run(started.run_id)

    def run(self, run_id: str) -> Run:
        """The run with this id. Nothing is asked until one of its methods is called."""
        return Run(self._calls, run_id, may_return=self._may_return)

    async def runs(
        self,
        *,
        workflow: str | None = None,
        status: Status | None = "active",
        labels: Labels | None = None,
        caller: str | None = None,
        state: str | None = None,
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[RunStatus]:
        """Runs, newest first. `status=None` lists those of every status; `since` bounds when they started.

        A run must have each of the `labels`, have been started by `caller`, and have a Machine in `state`.
        """
        found: list[RunStatus] = []
        while limit is None or len(found) != limit:
            size = limits.RUNS_PER_PAGE if limit is None else min(limit - len(found), limits.RUNS_PER_PAGE)
            which: dict[str, object] = {"workflow": workflow, "status": status, "since": since, "limit": size}
            which |= {"labels": checked_labels(labels or {}), "caller": caller, "state": state}
            before = found[-1].run_id if found else None
            page = await self._calls.runs(read_model(RunFilter, {**which, "before": before}, "the filter"))
            found += page
            if len(page) < size:
                break
        return found

    async def gates(
        self, *, workflow: str | None = None, meta: Mapping[str, object] | None = None, attention: bool = False
    ) -> list[OpenGate]:
        """The open Gates of all runs; with `meta`, those whose own has each of its items.

        `attention` leaves out those that are quiet, and those that take no answer from this Caller.
        """
        wanted = _as_json(meta, "meta") if meta else None
        return await self._calls.gates(workflow=workflow, meta=wanted, attention=attention)

    async def cancel_runs(
        self,
        *,
        workflow: str | None = None,
        labels: Labels | None = None,
        caller: str | None = None,
        state: str | None = None,
        since: datetime | None = None,
        run_ids: Sequence[str] | None = None,
        all: bool = False,
        keep: bool = False,
        dry_run: bool = False,
    ) -> list[str]:
        """Cancel the active runs that match every filter, and return their ids. With no filter it needs `all`.

        `dry_run` only finds them. Give what it found as `run_ids`, and no run that started since is cancelled.
        """
        which = {"workflow": workflow, "labels": checked_labels(labels or {}), "caller": caller, "state": state}
        how = {"since": since, "runIds": run_ids, "all": all, "keep": keep, "dryRun": dry_run}
        return (await self._calls.cancel_runs(read_model(CancelMany, {**which, **how}, "the filter"))).run_ids

    async def usage(
        self,
        *,
        by: Sequence[UsageKey] = ("workflow",),
        since: datetime | None = None,
        until: datetime | None = None,
        workflow: str | None = None,
    ) -> list[UsageTotal]:
        """What model requests have used, in swept runs too: one total for each value of the keys in `by`."""
        which = {"by": by, "since": since, "until": until, "workflow": workflow}
        return await self._calls.usage(read_model(UsageFilter, which, "the filter"))

    async def audit(
        self,
        *,
        run: str | None = None,
        workflow: str | None = None,
        caller: str | None = None,
        action: Act | None = None,
        since: datetime | None = None,
        after: int = 0,
        limit: int | None = None,
    ) -> list[AuditEntry]:
        """Who did what, oldest first. `run` is an id or its start, and `after` the `number` of the last entry read."""
        which = {"run": run, "workflow": workflow, "caller": caller, "action": action, "since": since}
        found: list[AuditEntry] = []
        while limit is None or len(found) != limit:
            size = limits.AUDIT_PER_PAGE if limit is None else min(limit - len(found), limits.AUDIT_PER_PAGE)
            page = {"after": found[-1].number if found else after, "limit": size}
            found += (entries := await self._calls.audit(read_model(AuditFilter, {**which, **page}, "the filter")))
            if len(entries) < size:
                break
        return found

    async def whoami(self) -> WhoAmI:
        """The Caller that this is, and its scopes. In process, it is the Instance token."""
        return await self._calls.whoami()

    async def mint_token(self, caller: str, *, rotate: bool = False) -> str:
        """Make the token of one of the Config's Callers. It is never shown again. `rotate` replaces one at once."""
        return await self._calls.mint_token(caller, rotate=rotate)

    async def revoke_token(self, caller: str) -> None:
        """End a Caller's token at once, and close its feeds."""
        await self._calls.revoke_token(caller)

    async def resume_all(self, *, dry_run: bool = False) -> ResumedAll:
        """Let go all that a restored backup holds: its runs, schedules, notices and clean-up."""
        return await self._calls.resume_all(dry_run=dry_run)


class Run:
    """One run. Dropping this object, or cancelling a wait, leaves the run as it is."""

    def __init__(self, calls: Calls, run_id: str, *, may_return: bool) -> None:
        self._calls = calls
        self._may_return = may_return
        self.id = run_id

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def status(self) -> RunDetail:
        """The run as last saved, with its open Gates."""
        return await self._calls.status(self.id)

    async def send(self, gate: GateView | str, event: Payload, *, key: str | None = None) -> None:
        """Deliver an Event, or a dict with `type`, to an open Gate. Returns once the step is saved.

        Given the Gate itself, it raises `Conflict` if that opening is over. Given an id, it answers whichever is open.
        """
        body = _as_json(event, "the event")
        if name := getattr(type(event), "__event_name__", None):
            body["type"] = name
        gate_id, opening = (gate, None) if isinstance(gate, str) else (gate.gate, gate.opening)
        await self._calls.send(self.id, gate_id, body, key=read_key(key), opening=opening)

    async def steer(
        self,
        text: str = "",
        *,
        agent: str | None = None,
        interrupt: bool = False,
        stop: bool = False,
        key: str | None = None,
    ) -> SteeringReceipt:
        """Save a message, which an Agent hears once: before its next model request, or in its next Turn.

        `agent` is needed if the run has several. `interrupt` cuts the running command or request. `stop` ends the
        Turn with an `AgentFault` and keeps its files and its conversation; any text then waits for the next Turn.
        """
        asked = _as_json({"agent": agent, "text": text, "interrupt": interrupt, "stop": stop}, "the message")
        return await self._calls.steer(self.id, read_model(Steer, asked, "the message"), key=read_key(key))

    async def cancel(self, *, keep: bool = False) -> list[Unpublished]:
        """End the run, and return the work that its Repos lack, which `export` gets back.

        Its Workspaces are deleted unless `keep`. A run that has ended is left alone.
        """
        return await self._calls.cancel(self.id, keep=keep)

    async def diff(
        self,
        *,
        workspace: str | None = None,
        slot: str | None = None,
        at: int | None = None,
        against: Run | str | None = None,
        since: str | None = None,
        commit: str | None = None,
        path: str | None = None,
    ) -> WorktreeDiff:
        """What a push of one Worktree would send, and leave behind: now, or as of the step `at`.

        `since` starts it at a commit, `commit` shows only that one, and `path` shows one file with a higher limit.
        With `against`, it goes from that run's work to this one's, committed or not.
        """
        asked = {"workspace": workspace, "slot": slot, "at": at, "since": since, "commit": commit, "path": path}
        asked["against"] = against.id if isinstance(against, Run) else against
        return await self._calls.diff(self.id, read_model(DiffChoice, asked, "the diff that was asked for"))

    async def export(
        self,
        folder: str | os.PathLike[str],
        *,
        workspace: str | None = None,
        slot: str | None = None,
        at: int | None = None,
    ) -> list[Exported]:
        """Make `folder` a git clone with the run's branches and uncommitted files, or a folder of such clones."""
        choice = read_model(WorktreeChoice, {"workspace": workspace, "slot": slot, "at": at}, "the export")

        async def download(refs: WorktreeRefs, into: IO[bytes]) -> None:
            await self._calls.write_export(
                self.id, WorktreeChoice(workspace=refs.workspace, slot=refs.slot, at=at), into
            )

        return await exporting.export(await self._calls.worktrees(self.id, choice), download, Path(folder))

    async def resume(self, *, upgrade: bool = False, dry_run: bool = False) -> ResumeReport:
        """Continue an `error`, `drifted` or held run from its last save; `upgrade` moves it to current code."""
        return await self._calls.resume(self.id, upgrade=upgrade, dry_run=dry_run)

    async def fork(
        self,
        *,
        at: int | None = None,
        say: str | None = None,
        model: str | None = None,
        agent: str | None = None,
        context: Mapping[str, object] | None = None,
        machine: str | None = None,
        upgrade: bool = False,
        retell: bool = False,
        same_branch: bool = False,
        acknowledge: Sequence[str] = (),
        key: str | None = None,
    ) -> Run:
        """Start a new run from the checkpoint at the step `at`, or from the last. This one is left as it is.

        - `say`, `model`: a note for the Agent, and the model to use from here on. `agent` names the one they are for.
        - `context`: fields to set in the Machine at the path `machine`, by default the outermost that is no wrapper.
        - `upgrade`: take the current code, by the rules of `resume`.
        - `retell`: let an Agent's program, which cannot rewind, start anew from a written account of its session.
        - `same_branch`: keep this run's branches. It must not be active.
        - `acknowledge`: the slots of the Effects that may run again, which `plan_fork` lists.
        - `key`: a repeat with the same one gives the same fork.

        A `Conflict` has in its `details` the `effects` to acknowledge, or the `nearest` step that can be forked.
        """
        asked = {"at": at, "say": say, "model": model, "agent": agent, "context": context or {}, "machine": machine}
        more = {"upgrade": upgrade, "retell": retell, "same_branch": same_branch, "acknowledge": acknowledge}
        report = await self._calls.fork(self.id, _fork_order({**asked, **more}), key=read_key(key))
        assert report.run_id is not None
        return Run(self._calls, report.run_id, may_return=self._may_return)

    async def plan_fork(self, *, at: int | None = None, upgrade: bool = False, retell: bool = False) -> ForkReport:
        """The step that `fork` would start from, and the Effects that it might run again. Nothing is changed."""
        asked = {"at": at, "upgrade": upgrade, "retell": retell, "dry_run": True}
        return await self._calls.fork(self.id, _fork_order(asked), key=None)

    def watch(self, *, after: int | None = None) -> AbstractAsyncContextManager[Frames]:
        """The run's frames until it ends: from its present status, or from the frame with the id `after`."""
        return Frames(self._calls, self.id, after, may_return=self._may_return)

    async def wait(self) -> RunStatus:
        """Return once the run has any status but `active`."""
        async with self.watch() as frames:
            async for frame in frames:
                if frame.event == "status" and frame.is_last:
                    return RunStatus.model_validate(frame.data)
        raise self._not_hosted()

    async def wait_gate(self, gate: str | None = None) -> GateView:
        """Return an open Gate, or the one with this id, once there is one. Raises if the run ends first."""
        async with self.watch() as frames:
            async for frame in frames:
                if frame.event != "status":
                    continue
                try:
                    run = await self.status()
                except Unavailable:
                    continue  # The feed comes back with a status when the Orchestrator does.
                for view in run.gates:
                    if gate in (None, view.gate):
                        return view
                if run.status != "active":
                    why = run.fault or run.reason or (run.output if run.status == "failed" else None)
                    ended = f"run {self.id} ended `{run.status}` before it opened {gate or 'a Gate'}"
                    raise Conflict(f"{ended}: {why}" if why else ended)
        raise self._not_hosted()

    def _not_hosted(self) -> Unavailable:
        return Unavailable(f"run {self.id} is saved but is not running here; the Orchestrator's log says why")


class Frames:
    """A run's feed. If it is cut before the run ends, it is opened again from the last frame read.

    With `may_return`, an Orchestrator that goes away is waited for, and `on_away` is told once each time.
    """

    def __init__(self, calls: Calls, run_id: str, after: int | None, *, may_return: bool) -> None:
        self._calls = calls
        self._run_id = run_id
        self._after = after
        self._may_return = may_return
        self._open = AsyncExitStack()
        self._frames: AsyncIterator[Frame] | None = None
        self._ended = False
        self.on_away: Callable[[], None] = lambda: None

    async def __aenter__(self) -> Frames:
        await self._attach()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._open.aclose()

    def __aiter__(self) -> Frames:
        return self

    async def __anext__(self) -> Frame:
        back_off = pauses(longest=_LONGEST_PAUSE)
        away = False
        while not self._ended:
            try:
                if frame := await anext(self._frames or await self._attach(), None):
                    self._after = self._after if frame.id is None else frame.id
                    self._ended = frame.is_last
                    return frame
            except Unavailable:
                if not self._may_return:
                    raise
                if not away:
                    self.on_away()
                away = True
            self._frames = None
            await self._open.aclose()
            await anyio.sleep(next(back_off))
        raise StopAsyncIteration

    async def _attach(self) -> AsyncIterator[Frame]:
        watch = self._calls.watch_run(self._run_id, after=self._after)
        self._frames = await self._open.enter_async_context(watch)
        return self._frames


def _fork_order(asked: Mapping[str, object]) -> Fork:
    return read_model(Fork, _as_json(asked, "the fork"), "the fork")


def _as_json(payload: Payload, what: str) -> dict[str, Json]:
    """A copy through JSON, so that what is taken in process is exactly what would be taken over HTTP."""
    try:
        text = to_json(payload if isinstance(payload, BaseModel) or not isinstance(payload, Mapping) else {**payload})
    except PydanticSerializationError as error:
        raise BadRequest(f"{what} cannot be written as JSON: {error}") from None
    if len(text) > limits.JSON_BODY_BYTES:
        raise TooLarge(f"{what} is larger than the limit of {limits.JSON_BODY_BYTES:,} bytes")
    return read_object(text, what)
