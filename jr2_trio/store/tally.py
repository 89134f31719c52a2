"""Noticing that a store has lost what it acknowledged, and holding the runs of one that is behind the world.

SQLite opens an emptied file, or one whose log was cut short, as if the lost transactions had never been. So each
transaction carries its number, and once it is on disk the number is written to a small file beside the store. That
file is never synced: a power cut may leave it behind the store, which says nothing, but never ahead.
"""

import logging
import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from jr2_trio.records import HELD, RESTORED, MarkRow
from jr2_trio.wire.errors import StoreError

from . import reads

log = logging.getLogger("jr2.store")

TOKEN, SESSION = "token", "session"
"""The kinds of the marks that hold the digests of Callers' tokens, and of the Console's sessions."""

_MARK = ("store", "transactions")


def hold_everything(db: sqlite3.Connection) -> None:
    """What its runs are about to do may have been done already, so a person must say that they are to go on.

    Its Callers' tokens are ended, since one of them may have been revoked in the time that it knows nothing of.
    """
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute(
            "REPLACE INTO marks SELECT ?, id, NULL, 'true' FROM runs "
            "WHERE status = 'active' OR run IN (SELECT run FROM duties)",
            (HELD,),
        )
        db.execute("REPLACE INTO marks VALUES (?, ?, NULL, 'true')", RESTORED)
        db.execute("DELETE FROM marks WHERE kind IN (?, ?)", (TOKEN, SESSION))


class Tally:
    """Make it once the store is locked, and before SQLite opens that. Its methods block."""

    def __init__(self, store: Path) -> None:
        self._store, self._file = store, store.with_name(f"{store.name}.tally")
        self._descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o600)
        self._transactions = self._last_run = 0
        with suppress(ValueError):
            self._transactions, self._last_run = map(int, os.pread(self._descriptor, 64, 0).split())

    def close(self) -> None:
        os.close(self._descriptor)

    def refuse_remains(self) -> None:
        """SQLite would delete the log of an empty store. A closed store that is simply gone was deleted on purpose."""
        exists, has_log = self._store.exists(), Path(f"{self._store}-wal").exists()
        if self._last_run and (self._store.stat().st_size == 0 if exists else has_log):
            raise StoreError(
                f"the store {self._store} is {'empty' if exists else 'gone'}, so acknowledged runs are missing: it had "
                f"started {self._last_run:,}. Put it back, or restore a backup. To start empty, delete {self._file}."
            )

    def compare(self, db: sqlite3.Connection) -> None:
        transactions, last_run = reads.mark(db, *_MARK) or 0, reads.last_run(db)
        if transactions < self._transactions:
            log.error(
                "the store %s has lost its last %s saves, and %s acknowledged runs are missing. It was deleted, cut "
                "short or replaced with an older copy. If that was not meant, stop now and restore a backup.",
                *(self._store, f"{self._transactions - transactions:,}", f"{max(self._last_run - last_run, 0):,}"),
            )
            if transactions or last_run:
                hold_everything(db)
        self._transactions, self._last_run = transactions, last_run
        self._write()

    def next_row(self) -> MarkRow:
        """Put it in the next transaction, and call `count` once that is on disk."""
        return MarkRow(*_MARK, None, b"%d" % (self._transactions + 1))

    def count(self, last_run: int) -> None:
        self._transactions, self._last_run = self._transactions + 1, max(self._last_run, last_run)
        self._write()

    def _write(self) -> None:
        with suppress(OSError):  # the save is on disk, whatever becomes of this
            os.pwrite(self._descriptor, b"%20d %20d\n" % (self._transactions, self._last_run), 0)
