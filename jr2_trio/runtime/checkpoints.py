"""Capturing a run's Worktrees, and reading its work back from what was captured.

- A Sandbox is captured, or captured and deleted, by one task at a time, and that task waits for the run to save what
  it found. So a record is never older than the one that it replaces, and its objects are on disk before it is.
- A capture first waits until no stopped Turn or Command still has a process there.
- Reading wakes nothing. It captures a Sandbox that can be read as it is, and otherwise uses the last record.
"""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Literal, TypeVar
from weakref import WeakValueDictionary

import trio

from jr2_trio.actors.conversations import turns_key
from jr2_trio.records import StoredRun
from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.sandbox.names import commands_key
from jr2_trio.sandbox.port import Attached, NotRunning, SandboxError, Sandboxes, SandboxGone
from jr2_trio.sandbox.work.capturing import Capture, first_record
from jr2_trio.sandbox.work.comparing import compare
from jr2_trio.sandbox.work.objects import FOLDER, ObjectStore
from jr2_trio.sandbox.work.packing import write_export
from jr2_trio.sandbox.work.records import WorkspaceRecord
from jr2_trio.sandbox.work.restoring import restore
from jr2_trio.sandbox.work.review import review
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.parties import Party
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound, Unavailable
from jr2_trio.wire.work import CheckpointView, DiffChoice, WorktreeChoice, WorktreeDiff, WorktreeRefs

from .core import checkpoints, openings
from .core import messages as m
from .core.state import RunState, state_of
from .run import HostedRun
from .runs import RunRegistry

T = TypeVar("T")
log = logging.getLogger("jr2.sandbox")

_READER_PATIENCE = 30
_CANCEL_PATIENCE = 10
_PAUSES_BEFORE_KEEPING = (0.5, 2)
_READS_AT_ONCE = 2
_PUSHES_REMEMBERED = 40


class Checkpoints:
    """Implements `KeptWork`. `runs` is set once the registry, whose actors use this, exists."""

    runs: RunRegistry

    def __init__(self, sandboxes: Sandboxes, state: Path) -> None:
        self._sandboxes, self.folder = sandboxes, state.resolve() / FOLDER
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._reading = trio.CapacityLimiter(_READS_AT_ONCE)

    # For actors

    def record_of(self, run_id: str, sandbox: str) -> WorkspaceRecord | None:
        return self.runs.hosted[run_id].state.memory.workspaces.get(sandbox)

    def approved(self, run_id: str, sandbox: str) -> Mapping[str, str | None] | None:
        approval = self.runs.hosted[run_id].state.memory.approvals.get(sandbox)
        return approval and approval.commits

    async def begin_turn(self, run_id: str, sandbox: str | None, agent: str) -> None:
        if sandbox is not None:
            await self.capture(sandbox)
        self.runs.hosted[run_id].report(m.Checkpointed("turn-start", agent))

    async def capture(
        self,
        sandbox: str,
        *,
        ending: bool = False,
        wake: bool = True,
        moved_from: Mapping[str, str | None] | None = None,
        pushed: tuple[str, str, str] | None = None,
    ) -> WorkspaceRecord | None:
        async with self._capturing(sandbox, waits=not ending, wake=wake) as taking:
            if taking is None:
                return None
            capture, record, serial = taking
            if pushed is not None:
                slot, *commits = pushed
                latest = (*record.slots[slot].pushed, *commits)[-_PUSHES_REMEMBERED:]
                record = record.with_slot(slot, pushed=tuple(dict.fromkeys(latest)))
            if (updated := await self._update(capture, record)) is None:
                return None
            tips = updated.tips()
            moves = [(slot, old, tips[slot]) for slot, old in (moved_from or {}).items() if slot in tips]
            if pushed is not None and tips.get(pushed[0]) == pushed[2]:
                moves.append(pushed)
            await self._report(capture.spec.run_id, m.Captured(updated, 0 if ending else serial, moves))
            return updated

    async def review(
        self, run_id: str, record: WorkspaceRecord, slot: str, choice: DiffChoice | None = None
    ) -> WorktreeDiff:
        return await self._read(lambda: review(self._store(run_id, record, slot), record, slot, choice or DiffChoice()))

    async def release(self, sandbox: str, *, keep: bool = False) -> WorkspaceRecord | None:
        async with self._capturing(sandbox, waits=True, wake=True) as taking:
            record = None
            if taking is not None:
                capture, known, _ = taking
                record = await self._update_patiently(capture, known)
            if taking is not None and record is not None:
                phase: Literal["live", "kept", "deleted"] = "kept" if record.problem else "live" if keep else "deleted"
                record = record.model_copy(update={"phase": phase})
                await self._report(
                    capture.spec.run_id, m.Captured(record), m.Checkpointed("workspace-end", record.name)
                )
            if record is not None and record.problem:
                with suppress(SandboxGone):
                    await self._sandboxes.spare(sandbox)
                log.warning("the Sandbox %s is kept, since its checkpoint is not whole: %s", sandbox, record.problem)
            elif not keep:
                await self._sandboxes.delete(sandbox)
            return record

    async def make_way(self, run_id: str, sandbox: str) -> None:
        if (old := self.record_of(run_id, sandbox)) is None:
            return
        if old.phase == "kept" and (kept := await self.release(sandbox)) and kept.problem:
            raise SandboxError(
                f"the earlier Sandbox {sandbox} has work that no checkpoint holds, since {kept.problem}. "
                f"Save what you need with `jr2 ssh`, run `jr2 rm {sandbox}`, and resume the run."
            )
        await self._report(run_id, m.WorkspaceReplaced(sandbox))

    async def inherit(self, run_id: str, sandbox: str, attached: Attached | None) -> None:
        if attached is not None and (record := self.record_of(run_id, sandbox)) is not None:
            await restore(self._sandboxes, attached, record, self.folder / run_id)
        await self._report(run_id, m.WorkspaceInherited(sandbox))

    async def inherited_history(self, run_id: str, conversation: str) -> bytes | None:
        found = await self.runs.store.history(self.runs.hosted[run_id].state.row.run, conversation)
        return found[0] if found is not None and found[1] else None

    @asynccontextmanager
    async def _capturing(
        self, sandbox: str, *, waits: bool, wake: bool
    ) -> AsyncIterator[tuple[Capture, WorkspaceRecord, int] | None]:
        """With the record so far, and the last serial of a Gate that it may bind. None if there is no Worktree."""
        attachment = await self._sandboxes.attachment(sandbox)
        serial = 0
        if attachment is not None and waits and (run := self.runs.hosted.get(attachment[0].run_id)):
            stopping = (turns_key(sandbox), commands_key(sandbox))
            while any(duty.key in stopping for duty in run.state.duties.values()):
                await run.wait_change()
            serial = run.state.progress.serial
        lock = self._locks.setdefault(sandbox, trio.Lock())
        async with lock:
            if attachment is None:
                yield None
                return
            spec, attached = attachment
            memory = (await self._state(spec.run_id)).memory
            if sandbox in memory.inherited:  # Its record has the work, and its Worktrees do not yet.
                yield None
                return
            known = memory.workspaces.get(sandbox) or first_record(spec)
            yield Capture(self._sandboxes, spec, attached, self.folder / spec.run_id, wake), known, serial

    async def _update(self, capture: Capture, record: WorkspaceRecord) -> WorkspaceRecord | None:
        """None if the Sandbox has gone. What was read while it was being deleted from outside is not its work."""
        try:
            record = await capture.update(record)
        except NotRunning:
            pass
        except SandboxGone:
            return None
        return record if await self._sandboxes.attachment(record.sandbox) else None

    async def _update_patiently(self, capture: Capture, known: WorkspaceRecord) -> WorkspaceRecord | None:
        record = await self._update(capture, known)
        for pause in _PAUSES_BEFORE_KEEPING:
            if record is not None and any(slot.may_pass for slot in record.worktrees.values()):
                await trio.sleep(pause)
                record = await self._update(capture, record)
        return record

    async def _state(self, run_id: str) -> RunState:
        found = await self.runs.find(run_id)
        return found.state if isinstance(found, HostedRun) else state_of(found)

    async def _report(self, run_id: str, *reports: m.Report) -> None:
        found = await self.runs.find(run_id)
        run = found if isinstance(found, HostedRun) else self.runs.hosting(found)
        for report in reports:
            run.report(report)
        await run.wait_reported()

    # For requests

    async def before_answer(self, run: HostedRun, gates: Iterable[Party], *, is_named: bool) -> None:
        """Bind these Gates' openings. For an answer that names one, also see whether the branch has moved."""
        state = run.state
        assert state.root is not None
        unsure = [gate for gate in gates if is_named or gate.invocation.serial not in state.memory.bound]
        for sandbox in {openings.sandbox_around(state.root, gate.path, state.row.id) for gate in unsure}:
            if sandbox is not None and not await self._refresh(sandbox):
                raise Unavailable("the Workspace is still being read, so nothing was done. Ask again.")

    async def has_lost_workspace(self, run_id: str) -> bool:
        """Whether the Sandbox of a live Workspace is gone, as it is for the runs of a restored backup."""
        state = await self._state(run_id)
        records = state.memory.workspaces.values() if state.row.status == "active" else ()
        live = [record.sandbox for record in records if record.phase == "live"]
        with suppress(SandboxError):
            return None in [await self._sandboxes.attachment(name) for name in live]
        return False

    async def after_cancel(self, run: HostedRun) -> None:
        """Wait a little for the last captures, so that the reply can say what is unpublished."""
        with trio.move_on_after(_CANCEL_PATIENCE):
            while self.runs.hosted.get(run.state.row.id) is run and any(
                duty.kind == "workspace" for duty in run.state.duties.values()
            ):
                await run.wait_change()

    async def _refresh(self, sandbox: str) -> bool:
        with trio.move_on_after(_READER_PATIENCE):
            try:
                await self.capture(sandbox, wake=False)
            except SandboxError as error:
                raise Conflict(str(error)) from None
            return True
        return False

    async def worktrees(self, run_id: str, choice: WorktreeChoice) -> list[WorktreeRefs]:
        """With each submodule that has work of its own, as the slot `<slot>/<path>`."""
        found = await self._matching(run_id, choice)
        return [record.refs(name) for record, slot in found for name in record.exported(slot)]

    async def diff(self, run_id: str, choice: DiffChoice) -> WorktreeDiff:
        record, slot = await self._the_one(run_id, choice)
        if choice.against is not None:
            return await self._compare(choice.against, run_id, record, slot, choice)
        state, open_for = await self._state(run_id), {}
        if choice.at is None and record.phase == "live" and record.slots[slot].failure is None:
            for gate in openings.parties_in(state.root, record.path, run_id, InvokeKind.GATE):
                bound = state.memory.bound.get(gate.invocation.serial)
                if bound is not None and (slot, record.slots[slot].state.tip) in bound.commits.items():
                    open_for[gate.gate] = bound.opening
        diff = await self.review(run_id, record, slot, choice)
        return diff.model_copy(update={"openings": open_for})

    async def _compare(
        self, other: str, run_id: str, record: WorkspaceRecord, slot: str, choice: DiffChoice
    ) -> WorktreeDiff:
        if choice.since or choice.commit:
            raise BadRequest("`against` compares all of two runs' work, so it takes no `since` or `commit`.")
        theirs, _ = await self._the_one(other, WorktreeChoice(workspace=record.name, slot=slot))
        if theirs.slots[slot].key != record.slots[slot].key:
            raise Conflict(f"the two runs have different Repos in the slot {slot}, so their work cannot be compared.")
        lender = self._store(other, theirs, slot)
        await self._read(lender.create)
        store = replace(self._store(run_id, record, slot), others=(lender.folder,))
        return await self._read(lambda: compare(store, (theirs, slot), (record, slot), choice.path))

    async def write_export(self, run_id: str, choice: WorktreeChoice, into: IO[bytes]) -> None:
        outer, _, inner = (choice.slot or "").partition("/")
        record, slot = await self._the_one(run_id, choice.model_copy(update={"slot": outer or None}))
        if inner and (slot := f"{slot}/{inner}") not in record.submodules:
            raise NotFound(f"the Repo Slot {outer} has no submodule {inner!r:.200}.")
        await self._read(lambda: write_export(self._store(run_id, record, slot), record, slot, into))

    async def listing(self, run_id: str) -> list[CheckpointView]:
        rows = await self.runs.store.checkpoints((await self._state(run_id)).row.run)
        return [
            CheckpointView(step=step, said=said, at=instant(at), reason=reason, about=about)
            for step, said, at, reason, about in rows
        ]

    async def at(self, run_id: str, step: int) -> checkpoints.Checkpoint:
        """The last checkpoint up to that step."""
        stored: StoredRun = await self.runs.stored(run_id)
        if not (rows := await self.runs.store.checkpoint_rows(stored.row.run, step)):
            raise NotFound(f"run {run_id} has no checkpoint up to step {step}.")
        return checkpoints.read(rows, stored.machines)

    def _store(self, run_id: str, record: WorkspaceRecord, slot: str) -> ObjectStore:
        kept = record.worktrees[slot]
        return ObjectStore(self.folder / run_id / kept.key, kept.state.format, self._sandboxes.cache_of(kept.key))

    async def _read(self, work: Callable[[], T]) -> T:
        try:
            return await trio.to_thread.run_sync(work, limiter=self._reading)
        except (CacheGitFailed, OSError) as error:
            raise Conflict(f"the run's checkpoint cannot be read: {error}") from None

    async def _the_one(self, run_id: str, choice: WorktreeChoice) -> tuple[WorkspaceRecord, str]:
        found = await self._matching(run_id, choice)
        names = sorted({record.name for record, _ in found})
        if len(names) > 1:
            raise BadRequest(f"run {run_id} has several Workspaces; give `workspace`, one of {names}", workspaces=names)
        if len(slots := [slot for _, slot in found]) > 1:
            raise BadRequest(f"the Workspace has several Repo Slots; name one of: {', '.join(slots)}", slots=slots)
        [(record, slot)] = found
        if choice.at is not None or record.phase == "deleted" or run_id in self.runs.stalled:
            return record, slot
        if not await self._refresh(record.sandbox):
            return record.with_slot(slot, failure="its Sandbox is still being read"), slot
        return (await self._state(run_id)).memory.workspaces.get(record.sandbox, record), slot

    async def _matching(self, run_id: str, choice: WorktreeChoice) -> list[tuple[WorkspaceRecord, str]]:
        if choice.at is None:
            for sandbox in await self._never_captured(run_id):
                await self._refresh(sandbox)
        memory = (await self._state(run_id)).memory if choice.at is None else (await self.at(run_id, choice.at)).memory
        records = [each for each in memory.workspaces.values() if choice.workspace in (None, each.name)]
        if not records:
            where = f" at {choice.workspace!r:.200}" if choice.workspace else ""
            raise NotFound(f"run {run_id} has no Worktree{where}.")
        if found := [(record, slot) for record in records for slot in record.slots if choice.slot in (None, slot)]:
            return found
        slots = ", ".join(dict.fromkeys(slot for record in records for slot in record.slots))
        raise NotFound(f"the Workspace has no Repo Slot {choice.slot!r:.200}; it has: {slots}")

    async def _never_captured(self, run_id: str) -> set[str]:
        state = await self._state(run_id)
        if run_id in self.runs.stalled:
            return set()
        leases = (intent.row for intent in state.intents.values() if intent.kind == "workspace" and intent.row)
        names = {row["sandbox"] for row in leases if "sandbox" in row}
        if state.row.status == "cancelled" and not state.memory.workspaces:  # The release before kept no record.
            names = {each.name for each in await self._sandboxes.list() if each.run_id == run_id}
        return names - state.memory.workspaces.keys()

    # For the sweep

    async def forget(self, run_ids: Sequence[str]) -> None:
        with suppress(FileNotFoundError):
            for run_id in set(os.listdir(self.folder)).intersection(run_ids):
                await trio.to_thread.run_sync(shutil.rmtree, self.folder / run_id, True)
