"""Reading and copying a store from outside its Orchestrator. None of this takes the lock or changes the file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jr2_trio.records import StoredRun
from jr2_trio.wire.errors import StoreError

from . import reads
from .schema import APPLICATION_ID, MIGRATIONS, migrate
from .tally import hold_everything


def live_runs(store: Path) -> list[StoredRun]:
    with _opened(store, "read") as db, closing(sqlite3.connect("", isolation_level=None)) as scratch:
        if db.execute("PRAGMA user_version").fetchone() != (len(MIGRATIONS),):
            db.backup(scratch)
            migrate(db := scratch, str(store))
        db.execute("BEGIN")
        return [run for run in reads.unfinished(db)[0] if run.row.status == "active"]


def copy_store(store: Path, copy: Path) -> None:
    """As it is at one instant, but held, since the original goes on."""
    copy.touch(0o600)
    with _opened(store, "copied", may_change=True) as db:
        db.execute("VACUUM INTO ?", (str(copy),))
    try:
        with closing(sqlite3.connect(copy, isolation_level=None)) as db:
            hold_everything(db)
    except sqlite3.Error as error:
        raise StoreError(f"{copy} cannot be written: {error}") from None


def contents(store: Path) -> tuple[int, set[str]]:
    """How many runs it has, and the Assemblies that they hold."""
    with _opened(store, "read") as db:
        (runs,) = db.execute("SELECT count(*) FROM runs").fetchone()
        return runs, {assembly for assembly, _, _ in reads.assembly_holders(db)}


@contextmanager
def _opened(store: Path, verb: str, *, may_change: bool = False) -> Iterator[sqlite3.Connection]:
    # With no log beside it the store is closed, and a plain read-only connection would leave two files behind.
    mode = "mode=ro" if may_change or Path(f"{store}-wal").exists() else "mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(f"{store.resolve().as_uri()}?{mode}", uri=True, isolation_level=None)) as db:
            if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise StoreError(f"{store} is not a jr2 store")
            yield db
    except sqlite3.Error as error:
        raise StoreError(f"{store} cannot be {verb}: {error}") from None
