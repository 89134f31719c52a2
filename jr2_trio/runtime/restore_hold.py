"""The hold on a store that is behind the world, as a restored backup is. What it is about to do may have been done.

Each run that had work left is held by a mark of its own. One more mark holds what belongs to no run: schedules,
notices and clean-up. Runs that start later are not held.
"""

import logging
from collections.abc import Collection

import trio

from jr2_trio.records import HELD, RESTORED, Delete, MarkRow, Write
from jr2_trio.store.database import Store

from .core.commit import Commit

log = logging.getLogger("jr2.runs")

REASON = "it is held: its store was restored, so its next steps may have been taken already. Use `jr2 resume`."


class RestoreHold:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.runs: set[str] = set()
        self.lifted = trio.Event()
        """Set unless the schedules, notices and clean-up are held."""

    async def load(self) -> None:
        if not await self._store.mark(*RESTORED):
            self.lifted.set()
            return
        self.runs.update(await self._store.marks(HELD))
        log.warning(
            "this store was restored, so what it would do next may have been done already. %s, the schedules, the "
            "notices and all clean-up are held. Cancel what must not go on, then use `jr2 resume RUN` or "
            "`jr2 resume --all`.",
            "1 run" if len(self.runs) == 1 else f"{len(self.runs):,} runs",
        )

    def add_to(self, commit: Commit) -> None:
        """A run that is resumed or cancelled is let go in the same save."""
        if commit.state.row.id in self.runs and commit.row_changed:
            commit.writes.insert(0, Delete(MarkRow, (HELD, commit.state.row.id)))

    async def release(self, run_ids: Collection[str], *writes: Write) -> None:
        await self._store.save([*(Delete(MarkRow, (HELD, run_id)) for run_id in run_ids), *writes])
        self.runs.difference_update(run_ids)

    async def lift(self, *writes: Write) -> None:
        await self.release(list(self.runs), Delete(MarkRow, RESTORED), *writes)
        self.lifted.set()
