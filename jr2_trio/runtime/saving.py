"""Closing a batch: what its steps imply for the ledger and the actors, and the rows that record it all."""

from jr2_trio.actors.host import Cause
from jr2_trio.statechart.commands import commands_between
from jr2_trio.statechart.saved import place_of
from jr2_trio.statechart.snapshot import Actor, Invocation, Snapshot
from jr2_trio.store.records import Progress
from jr2_trio.store.writes import Save

from . import journal, memos
from .batch import LEDGERED, Batch, is_effect


def save_of(batch: Batch, *, starts_work: bool) -> Save:
    """Without `starts_work` no intent is written, so nothing that the steps entered will start."""
    save = Save(batch.row.run)
    if batch.touched:
        _save_machines(batch, save)
    if starts_work and batch.root is not None:
        _write_intents(batch, batch.root)
    if batch.ended_by is not None:
        for row in list(batch.open_rows()):
            batch.stop_row(row.serial, batch.ended_by)
        for key in batch.recall_all(memos.HOLD):
            batch.remember(key, None)
    if batch.row is not batch.run.row or not batch.run.is_stored:
        save.run_row(batch.row)
        batch.changed_row = batch.status_changed = True
    _save_rows(batch, save)
    _save_progress(batch, save)
    return save


def _save_machines(batch: Batch, save: Save) -> None:
    assert batch.snapshot is not None
    before, after = batch.before, batch.snapshot.root
    if batch.row.status in ("done", "failed"):
        after = after.copy()
        after.invocations, after.timers, after.children = {}, {}, {}
        batch.touched.update([(), *((child_id,) for child_id in (before.children if before else ()))])
        batch.snapshot = Snapshot(after, batch.snapshot.serial)
    batch.commands = commands_between(before, after, batch.touched)
    for path, child in batch.commands.stop:
        if isinstance(child, Invocation):
            batch.stop_row(child.serial, Cause.EXIT)
        elif isinstance(child, Actor) and after.find(path) is None:
            save.drop_machine(path)
    for path, actor in batch.commands.save:
        save.machine(path, place_of(actor), actor.context)
    batch.status_changed = True


def _write_intents(batch: Batch, root: Actor) -> None:
    starts = batch.commands.start
    if batch.replanted:
        starts = [(path, each) for path, actor in root.walk() for each in actor.invocations.values()]
    for path, invocation in batch.unstarted:
        if batch.is_running(path, invocation.serial):
            starts.append((path, invocation))
    for _, child in starts:
        if isinstance(child, Invocation) and child.invoke.kind in LEDGERED and not batch.open_row(child.serial):
            batch.intend(child.serial, child.invoke.slot)


def _save_rows(batch: Batch, save: Save) -> None:
    for row in batch.ledger.values():
        if row.state == "intent" or is_effect(row):
            save.ledger(row)
        else:
            save.drop_ledger(row.serial)
    for serial, duty in batch.duties.items():
        if duty is None:
            save.drop_duty(serial)
        else:
            save.duty(duty)
    for key, value in batch.memos.items():
        save.memo(key, value)
    for number, entry in enumerate(batch.said, batch.progress.said + 1):
        save.said(number, entry)


def _save_progress(batch: Batch, save: Save) -> None:
    serial, steps, frames, size, said = batch.progress
    numbered = [(number, *frame) for number, frame in enumerate(batch.frames, frames + 1)]
    frames += len(numbered) + batch.status_changed  # a status takes an id, though it is not saved
    if batch.steps or numbered:
        size = journal.append(save, size, frames, batch.steps, numbered)
    if save.rows:
        serial = batch.snapshot.serial if batch.snapshot else serial
        batch.progress = Progress(serial, steps + len(batch.steps), frames, size, said + len(batch.said))
        save.progress(batch.progress)
