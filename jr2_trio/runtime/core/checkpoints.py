"""The rows that record where a run was, and reading one moment back from them.

A row holds only the Machines and memos that have changed since the row before, so that a checkpoint in one child does
not pay for its siblings. The first row that a process writes for a run is whole, and so is the next one once the rows
since then pass the journal's size. The rows before the previous whole one are then deleted.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from jr2_trio.actors.forks import FAULT_NOTES
from jr2_trio.records import CheckpointRow, Delete, MemoRow, Write
from jr2_trio.statechart.saved import place_of
from jr2_trio.statechart.signals import Path
from jr2_trio.wire import limits

from .draft import Draft
from .state import LastCheckpoint, Memory, memory_writes, read_memory

_MOST_CHANGED = 1000
_NOTHING = Memory()
_NO_PATHS: frozenset[Path] = frozenset()
_KEPT = ("usage", "continued", "notices", "workspaces", "approvals", "holds", "steering", "labels", "kept_taken")


class Checkpoint(NamedTuple):
    """One moment of a run: all that a fork starts from, but for the git objects and the conversation's entries."""

    row: CheckpointRow
    machines: Mapping[Path, tuple[bytes, bytes]]
    """The place and the context of each, as `statechart.saved.restore` takes them with `row.serial`."""
    memory: Memory
    """Only the fields in `_KEPT`, and the notes of which Turns had faulted."""


def write(draft: Draft, writes: list[Write]) -> LastCheckpoint | None:
    last = None if draft.restarts else draft.base.last_checkpoint
    if last is not None and not draft.touched <= last.changed:
        changed = last.changed | draft.touched
        last = last._replace(changed=changed) if len(changed) <= _MOST_CHANGED else None
    for number, (reason, about) in enumerate(draft.checkpoints, draft.base.progress.checkpoints + 1):
        last = _write_one(draft, writes, last, number, reason, about)
    return last


def _write_one(
    draft: Draft, writes: list[Write], last: LastCheckpoint | None, number: int, reason: str, about: str
) -> LastCheckpoint:
    run, snapshot, now = draft.row.run, draft.snapshot, draft.memory
    if last is not None and last.room < 0:
        writes.append(Delete(CheckpointRow, (run, last.whole - 1), up_to=True))
        last = None
    machines = None
    if snapshot is not None and draft.row.status != "cancelled":
        root = snapshot.root
        found = root.walk() if last is None else [(path, root.find(path)) for path in last.changed]
        machines = to_json([(path, actor and (place_of(actor), actor.context)) for path, actor in found])
    faults = {key: note for key, note in now.notes.items() if key.startswith(FAULT_NOTES)}
    memory = Memory(**{name: getattr(now, name) for name in _KEPT}, notes=faults)
    memory = _NOTHING if memory == _NOTHING else memory  # every parked run keeps this
    changes = memory_writes(run, _NOTHING if last is None else last.memory, memory)
    memos = to_json([(each.key, each.value) if isinstance(each, MemoRow) else (each.key[1], None) for each in changes])  # type: ignore[union-attr]
    progress = draft.base.progress
    place = (
        draft.next_step - 1,
        progress.entries + len(draft.entries),
        snapshot.serial if snapshot else progress.serial,
    )
    writes.append(CheckpointRow(run, number, *place, draft.moment.now, reason, about, last is None, machines, memos))
    size = len(machines or b"") + len(memos)
    if last is None:
        return LastCheckpoint(_NO_PATHS, memory, number, limits.JOURNAL_BYTES + size)
    return LastCheckpoint(_NO_PATHS, memory, last.whole, last.room - size)


def read(rows: Sequence[CheckpointRow], final: Mapping[Path, tuple[bytes, bytes]]) -> Checkpoint:
    """`rows` run from a whole one to the one that is wanted. `final` is the run's Machines as they are stored."""
    machines: dict[Path, tuple[bytes, bytes]] = {}
    memos: dict[str, Any] = {}
    for row in rows:
        if row.machines is None:
            machines = dict(final)
        changed = [(tuple(path), texts) for path, texts in from_json(row.machines or b"[]")]
        for path, texts in changed:
            # A Machine that is gone, or that another has replaced, takes all below it along.
            if path in machines and (texts is None or _serial(texts[0]) != _serial(machines[path][0])):
                machines = {other: kept for other, kept in machines.items() if other[: len(path)] != path}
        machines |= {path: (texts[0].encode(), texts[1].encode()) for path, texts in changed if texts}
        memos.update(from_json(row.memos))
    memory = read_memory({key: from_json(text) for key, text in memos.items() if text is not None})
    return Checkpoint(rows[-1], machines, memory)


def _serial(place: str | bytes) -> object:
    return from_json(place)["serial"]
