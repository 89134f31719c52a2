"""The store's one writer.

It commits the saves that are waiting as one transaction, in a thread, so the loop never waits on the disk and many
runs share one fsync. Saves land in the order they were made. A save that raises wrote nothing.

No task stands between a save and that thread. One that called `trio.to_thread.run_sync` would add three turns of
the loop to the four that a lone run's step takes.
"""

import logging
import sqlite3
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import trio

from jr2_trio.records import Write
from jr2_trio.wire.errors import StoreError

from .failures import explain
from .reserve import Reserve
from .tally import Tally
from .writes import commit, give_back_space

log = logging.getLogger("jr2.store")

RETRY_SECONDS = 1
# With no bound, a crowd of busy runs falls into lockstep, and the loop and the disk take turns to stand idle.
_SAVES_AT_ONCE = 512
# A crowd that is woken all at once holds the loop for long. And even sixteen runs make so many objects before they
# free any that Python's collector, which starts at 700, takes a quarter of the time.
_WOKEN_AT_ONCE = 5
_CLOSED = "the Orchestrator has stopped, and its store is closed."


class _Transaction:
    __slots__ = ("error", "frees_space", "groups", "is_urgent", "saves")

    def __init__(self, *, is_urgent: bool = False) -> None:
        self.is_urgent = is_urgent
        self.saves: list[Sequence[Write]] = []
        self.frees_space = False
        self.groups: list[trio.Event] = []
        """For each few of the saves, what their callers wait on."""
        self.error: str | None = None


class Writer:
    def __init__(self, path: Path, db: sqlite3.Connection, reserve: Reserve, tally: Tally, *, inline: bool) -> None:
        self.failure: str | None = None
        """Why the last write failed, until one succeeds."""
        self._path, self._db, self._reserve, self._inline = path, db, reserve, inline
        self._tally = tally
        reserve.leave_room_to_start()
        self._loop = trio.lowlevel.current_trio_token()
        self._waiting: deque[_Transaction] = deque()
        self._to_wake: deque[trio.Event] = deque()
        self._waker = trio.lowlevel.ParkingLot()
        self._current: _Transaction | None = None
        self._failed = trio.Event()
        self._is_open = self._is_closed = False

    async def save(self, save: Sequence[Write], *, frees_space: bool = False, is_urgent: bool = False) -> None:
        """Return once it is on disk. Raises `StoreError`. On a full disk, an urgent save draws on the reserve."""
        if self._is_closed:
            raise StoreError(_CLOSED)
        is_urgent = is_urgent and self._reserve.is_needed()
        last = self._waiting[-1] if self._waiting else None
        if last is None or len(last.saves) == _SAVES_AT_ONCE or last.is_urgent != is_urgent:
            self._waiting.append(_Transaction(is_urgent=is_urgent))
        transaction = self._waiting[-1]
        if len(transaction.saves) % _WOKEN_AT_ONCE == 0:
            transaction.groups.append(trio.Event())
        transaction.saves.append(save)
        transaction.frees_space |= frees_space
        self._begin_next()
        await transaction.groups[-1].wait()
        if transaction.error is not None:
            raise StoreError(transaction.error)

    async def run(self) -> None:
        """Saves are written only while this runs, which is until it is cancelled."""
        self._is_open = True
        self._begin_next()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._wake_in_turns)
                nursery.start_soon(self._retry_after_failures)
        finally:
            self._is_open, self._is_closed = False, True
            self._wake(_Transaction())
            for transaction in self._waiting:
                transaction.error = _CLOSED
                self._wake(transaction)
            if self._current is not None:
                self._current.groups.append(ended := trio.Event())
                with trio.CancelScope(shield=True):
                    await ended.wait()

    async def _retry_after_failures(self) -> NoReturn:
        """Keep asking whether the disk takes writes again."""
        while True:
            await self._failed.wait()
            await trio.sleep(RETRY_SECONDS)
            self._failed = trio.Event()
            if self.failure is not None and not self._waiting:
                self._waiting.append(_Transaction())
                self._begin_next()

    def _begin_next(self) -> None:
        if self._current is None and self._waiting and self._is_open:
            transaction = self._waiting.popleft()
            if self._inline or not self._began_in_thread(transaction):
                self._commit(transaction)
                self._loop.run_sync_soon(self._end, transaction)
            self._current = transaction

    def _began_in_thread(self, transaction: _Transaction) -> bool:
        """False when the machine has no thread to give."""
        try:
            trio.lowlevel.start_thread_soon(  # with no name, which Trio would give the thread anew for each call
                lambda: self._commit(transaction), lambda _: self._loop.run_sync_soon(self._end, transaction)
            )
        except RuntimeError:
            return False
        return True

    def _commit(self, transaction: _Transaction) -> None:
        saves = [*transaction.saves, [self._tally.next_row()]]
        try:
            if transaction.is_urgent:
                self._tally.count(self._reserve.draw_on(lambda: commit(self._db, saves)))
            else:
                self._tally.count(commit(self._db, saves))
                self._reserve.refill()
        except Exception as error:  # whatever escaped would be taken for a success
            transaction.error = explain(self._path, "written", error)
        else:
            if transaction.frees_space:
                with suppress(sqlite3.Error):  # the next sweep tries again
                    give_back_space(self._db)

    def _end(self, transaction: _Transaction) -> None:
        failure = transaction.error
        if failure is not None:
            self._failed.set()
            if failure != self.failure:
                log.error("%s Nothing is acknowledged until it can be.", failure)
        elif self.failure is not None:
            log.warning("the store %s can be written again.", self._path)
        self.failure, self._current = failure, None
        self._wake(transaction)
        self._begin_next()

    def _wake(self, transaction: _Transaction) -> None:
        is_idle = not self._to_wake
        transaction.saves.clear()  # so that each is freed when its caller is done with it
        self._to_wake += transaction.groups
        while self._to_wake and (is_idle or self._is_closed):
            self._to_wake.popleft().set()
            is_idle = False
        if self._to_wake:
            self._waker.unpark()

    async def _wake_in_turns(self) -> NoReturn:
        while True:
            if self._to_wake:
                self._to_wake.popleft().set()
                await trio.lowlevel.cancel_shielded_checkpoint()
            else:
                await self._waker.park()
