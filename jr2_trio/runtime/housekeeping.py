"""Deleting what is no longer needed: ended runs, old marks and events, and finished conversations."""

import logging
import math
from collections.abc import Iterator
from typing import NoReturn

import trio

from jr2_trio.actors.conversations import free_all_but
from jr2_trio.authoring.durations import seconds
from jr2_trio.records import Delete, EndedRun, MarkRow, StoredRun
from jr2_trio.wire.errors import StoreError

from .checkpoints import Checkpoints
from .core.state import RunState, state_of, turn_record
from .kept_events import KeptEvents
from .runs import RunRegistry

log = logging.getLogger("jr2.store")

EVERY_SECONDS = 300
_RUNS_AT_ONCE = 200


async def keep_house(runs: RunRegistry, work: Checkpoints, kept: KeptEvents) -> NoReturn:
    only_copies: set[EndedRun] = set()
    while True:
        await sweep(runs, work, kept, only_copies)
        await trio.sleep(EVERY_SECONDS)
        await free_conversations(runs)


async def free_conversations(runs: RunRegistry) -> None:
    """A run that is not hosted keeps its conversations for as long as it could be restored or resumed."""
    hosted = list(runs.hosted.values())  # before and after the read, since a run may stop or resume during it
    try:
        stopped = await runs.store.resumable_runs()
    except StoreError as error:
        log.warning("no conversation was freed, since %s", error)
        return
    if runs.is_restored and not runs.stalled and runs.hold.lifted.is_set():
        states = [*(run.state for run in (*hosted, *runs.hosted.values())), *map(state_of, stopped)]
        await free_all_but(
            runs.env.services.sandboxes, sorted({iid for each in states for iid in _conversations(each)})
        )


def _conversations(state: RunState) -> Iterator[str]:
    yield from (turn.iid for turn in map(turn_record, state.intents.values()) if turn)
    yield from (continued.iid for continued in state.memory.continued.values() if continued.iid)


async def sweep(runs: RunRegistry, work: Checkpoints, kept: KeptEvents, only_copies: set[EndedRun]) -> None:
    """Delete the runs that ended longer ago than the retention. Each goes whole, or not at all.

    A run with work that its Repo lacks is spared. `only_copies` remembers those, so that each is read once.
    """
    store, now, config = runs.store, runs.env.clock.now(), runs.catalog.config()
    before = now - seconds(config.retention)
    spared_since = now - seconds(config.keep_unpublished) if config.keep_unpublished else -math.inf
    try:
        await kept.expire(now)
        if not runs.hold.lifted.is_set():  # an old backup may have been restored for the sake of its ended runs
            return
        last = None
        while page := await store.expired_runs(before, last, _RUNS_AT_ONCE):
            last = page[-1]
            if unread := {each.id: each for each in page if each.had_workspace and each not in only_copies}:
                only_copies.update(unread[run.row.id] for run in await store.runs(list(unread)) if _is_only_copy(run))
            going = [each for each in page if each not in only_copies or each.ended_at < spared_since]
            only_copies.difference_update(going)
            if gone := await runs.forget([(each.run, each.id) for each in going]):
                await work.forget(gone)
        if marks := await store.expired_marks(now):
            await store.save([Delete(MarkRow, key) for key in marks])
    except StoreError as error:
        log.warning("ended runs were not swept, since %s", error)


def _is_only_copy(run: StoredRun) -> bool:
    return any(any(record.unpublished()) for record in state_of(run).memory.workspaces.values())
