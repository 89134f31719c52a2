"""Deleting what is no longer needed: ended runs, old marks, and the Instance Harness's finished conversations."""

import logging
from typing import NoReturn

import trio

from jr2_trio.actors.conversations import free_all_but, kept_conversations
from jr2_trio.authoring.durations import seconds
from jr2_trio.store import marks, reads
from jr2_trio.store.records import StoredRun
from jr2_trio.store.writes import Save
from jr2_trio.wire.errors import StoreError

from .home import Home
from .run import Run

log = logging.getLogger("jr2.store")

EVERY_SECONDS = 300
_RUNS_AT_ONCE = 200


async def keep_house(home: Home) -> NoReturn:
    while True:
        await sweep(home)
        await trio.sleep(EVERY_SECONDS)
        await free_conversations(home)


async def free_conversations(home: Home) -> None:
    """A run that is not hosted keeps its conversations for as long as it could be restored or resumed."""
    hosted = list(home.runs.values())  # before and after the read, since a run may stop or resume during it
    try:
        stopped = await home.store.read(reads.resumable)
    except StoreError as error:
        log.warning("no conversation was freed, since %s", error)
        return
    if not home.stalled:
        runs: list[Run | StoredRun] = [*hosted, *stopped, *home.runs.values()]
        live = {iid for run in runs for iid in kept_conversations(run.ledger.values(), run.memos)}
        await free_all_but(home.services.sandboxes, sorted(live))


async def sweep(home: Home) -> None:
    """Delete the runs that ended longer ago than the retention. Each goes whole, or not at all."""
    before = home.clock.now() - seconds(home.catalog.config().retention)
    try:
        while expired := [
            (run, run_id)
            for run, run_id in await home.store.read(reads.expired, before, _RUNS_AT_ONCE)
            if run_id not in home.runs
        ]:
            save = Save(0)
            for run, run_id in expired:
                save.forget(run)
                home.sweeping.add(run_id)
            try:
                await home.store.save(save)
            finally:
                for _, run_id in expired:
                    home.rows_changed(run_id)
                home.sweeping.clear()
        if await home.store.read(marks.any_expired, home.clock.now()):
            await home.store.save(marks.expire(home.clock.now()))
    except StoreError as error:
        log.warning("ended runs were not swept, since %s", error)
