"""Closing a draft: what its steps imply for the ledger and the tasks, and the rows that record it all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from jr2_trio.records import (
    Cause,
    ConversationRow,
    Delete,
    DutyRow,
    Intent,
    LedgerRow,
    MachineRow,
    ProgressRow,
    Write,
)
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.commands import Commands, commands_between
from jr2_trio.statechart.saved import place_of
from jr2_trio.statechart.snapshot import Actor, LiveInvoke, Snapshot
from jr2_trio.wire import limits

from . import attribution, checkpoints, journal, openings, steering
from .draft import Draft, without
from .state import IN_STATUS, RunState, memory_writes, party_at

LEDGERED = (InvokeKind.EFFECT, InvokeKind.TURN, InvokeKind.SERVICE)


@dataclass(slots=True)
class Commit:
    """All that some messages do to a run. None of it has happened until `writes` are on disk."""

    state: RunState
    writes: list[Write]
    commands: Commands
    """The Machines, invocations and timers to stop and to start."""
    intended: list[int]
    """The serials whose intent this writes, so that their work has not begun."""
    replies: list[Any]
    """For each request in order, its reply or the `RequestError` that refuses it."""
    draft: Draft
    """The rest of what happened, for those who watch."""

    @property
    def row_changed(self) -> bool:
        return self.draft.is_new or self.draft.row is not self.draft.base.row


def close(draft: Draft, replies: list[Any], *, starts_work: bool) -> Commit:
    """Without `starts_work` no intent is written, so nothing that the steps entered will start."""
    base, writes = draft.base, list(draft.writes)
    commands = _write_machines(draft, writes) if draft.touched else Commands()
    openings.follow(draft, commands)
    if starts_work and (root := draft.root) is not None:
        _intend(draft, root, commands)
    if draft.ended_by is not None:
        for intent in list(draft.intents()):
            draft.abort(intent.serial, draft.ended_by)
        if draft.memory.holds and draft.row.status != "cancelled":  # a fork may take those up
            draft.memory = draft.memory._replace(holds={})
    if draft.memory.steering and (draft.ended_by or (draft.touched and draft.root)):
        draft.memory = steering.drop_orphans(draft.memory, draft.root)
    if draft.is_new or draft.row is not base.row:
        writes.append(draft.row)
        draft.status_changed = True
    intents, intended = _write_ledger(draft, writes) if draft.ledger else (base.intents, [])
    duties = base.duties
    if draft.duties:
        duties = {serial: duty for serial, duty in {**duties, **draft.duties}.items() if duty is not None}
        for serial, duty in draft.duties.items():
            if duty is None:
                writes.append(Delete(DutyRow, (base.row.run, serial)))
            else:
                writes.append(DutyRow(base.row.run, serial, duty.kind, duty.key, to_json(duty.data), duty.cause.value))
    if draft.memory is not base.memory:
        _write_memory(draft, intents, writes)
    last_checkpoint = checkpoints.write(draft, writes)
    progress = _write_progress(draft, writes)
    state = RunState(draft.row, progress, draft.snapshot, intents, duties, draft.memory, last_checkpoint)
    return Commit(state, writes, commands, intended, replies, draft)


def _write_machines(draft: Draft, writes: list[Write]) -> Commands:
    assert draft.snapshot is not None
    run, before, after = draft.row.run, draft.before, draft.snapshot.root
    if draft.row.status in ("done", "failed"):
        after = after.copy()
        after.invocations, after.timers, after.children = {}, {}, {}
        draft.touched.update([(), *((child_id,) for child_id in (before.children if before else ()))])
        draft.snapshot = Snapshot(after, draft.snapshot.serial)
    commands = commands_between(before, after, draft.touched)
    for path, child in commands.stop:
        if isinstance(child, LiveInvoke):
            draft.abort(child.serial, Cause.EXIT)
        elif isinstance(child, Actor) and after.find(path) is None:
            writes.append(Delete(MachineRow, (run, to_json(path))))
    for path, actor in commands.save:
        writes.append(MachineRow(run, to_json(path) if path else b"[]", place_of(actor), actor.context))
    draft.status_changed = True
    return commands


def _intend(draft: Draft, root: Actor, commands: Commands) -> None:
    for missing in draft.missing:
        if (party := party_at(root, missing.path, missing.serial)) is not None:
            commands.start.append((party.path, party.invocation))
    starts = commands.start
    if draft.restarts:
        starts = [(path, each) for path, actor in root.walk() for each in actor.invocations.values()]
    for _, child in starts:
        if isinstance(child, LiveInvoke) and child.invoke.kind in LEDGERED and not draft.intent(child.serial):
            slot = child.invoke.slot
            draft.ledger[child.serial] = Intent(child.serial, slot.kind, slot.name, draft.moment.now)


def _write_ledger(draft: Draft, writes: list[Write]) -> tuple[Mapping[int, Intent], list[int]]:
    run, intents, intended = draft.row.run, dict(draft.base.intents), []
    for serial, entry in draft.ledger.items():
        if isinstance(entry, Intent):
            if entry.row is None:
                intended.append(serial)
            intents[serial] = entry
            row, duty = to_json(entry.row) if entry.row else None, to_json(entry.duty) if entry.duty else None
            writes.append(LedgerRow(run, serial, entry.kind, entry.slot, entry.began, "intent", row, duty, entry.call))
            continue
        intents.pop(serial, None)
        if entry is not None and (was := entry.intent).is_effect:
            writes.append(LedgerRow(run, serial, was.kind, was.slot, was.began, entry.state, outcome=entry.outcome))
        else:
            writes.append(Delete(LedgerRow, (run, serial)))
    return intents, intended


def _write_memory(draft: Draft, intents: Mapping[int, Intent], writes: list[Write]) -> None:
    before, picks = draft.base.memory, draft.memory.picks
    if len(picks) > limits.RECEIPTS:
        old = set([key for key, kept in picks.items() if kept.turn not in intents][: -limits.RECEIPTS])
        draft.memory = draft.memory._replace(picks=without(picks, old.__contains__))
    writes += memory_writes(draft.row.run, before, draft.memory)
    writes += attribution.label_writes(draft)
    writes += attribution.usage_rows(draft)
    draft.status_changed = draft.status_changed or any(
        getattr(before, name) != getattr(draft.memory, name) for name in IN_STATUS
    )


def _write_progress(draft: Draft, writes: list[Write]) -> ProgressRow:
    frames = draft.frames
    run, serial, steps, last_frame, size, entries, recorded = draft.base.progress
    last_frame += len(frames) + draft.status_changed  # a status takes an id, though it is not saved
    if draft.steps or frames:
        size = journal.append(writes, run, size, last_frame, draft.steps, frames)
    for entry in draft.entries:
        writes.append(ConversationRow(run, entries := entries + 1, to_json(entry)))
    if not writes:
        return draft.base.progress
    serial = draft.snapshot.serial if draft.snapshot else serial
    steps, recorded = steps + len(draft.steps), recorded + len(draft.checkpoints)
    writes.append(progress := ProgressRow(run, serial, steps, last_frame, size, entries, recorded))
    return progress
