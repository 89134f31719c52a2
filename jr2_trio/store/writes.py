"""The rows that one save writes, and committing many saves as one transaction."""

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

from pydantic_core import to_json

from .records import DutyRow, LedgerRow, Path, Progress, RunRow
from .schema import RUN_TABLES


@dataclass(frozen=True, eq=False)
class Statement:
    sql: str
    values: str = ""
    """One row's placeholders, which `sql` takes any number of at `{}`."""


def _put(table: str, columns: str, conflict: str = "") -> Statement:
    """`columns` has a letter for each column: `j` for JSON, which is bound as bytes and stored as text."""
    values = ", ".join("CAST(? AS TEXT)" if column == "j" else "?" for column in columns)
    verb = "INSERT" if conflict else "REPLACE"
    return Statement(f"{verb} INTO {table} VALUES {{}} {conflict}", f"({values})")


_CHANGING = ("fingerprint", "assembly", "status", "ended_at", "output", "problem", "pending")
_RUN = _put(
    "runs", "........j..j.j", f"ON CONFLICT (run) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in _CHANGING)}"
)
_PROGRESS = _put("progress", "......")
_MACHINE = _put("machines", ".jjj")
_LEDGER = _put("ledger", "......jj..")
_DUTY = _put("duties", "....j.")
_MEMO = _put("memos", "..j", "ON CONFLICT (run, key) DO UPDATE SET value = excluded.value")
_JOURNAL = _put("journal", "...jj")
_SAID = _put("conversations", "..j")
_DROP_MACHINE = Statement("DELETE FROM machines WHERE run = ? AND path = CAST(? AS TEXT)")
_DROP_LEDGER = Statement("DELETE FROM ledger WHERE run = ? AND serial = ?")
_DROP_DUTY = Statement("DELETE FROM duties WHERE run = ? AND serial = ?")
_DROP_MEMO = Statement("DELETE FROM memos WHERE run = ? AND key = ?")
_PRUNE_JOURNAL = Statement("DELETE FROM journal WHERE run = ? AND upto <= ?")
_FORGET = [Statement(f"DELETE FROM {table} WHERE run = ?") for table in RUN_TABLES]

# Each statement gives up the GIL, and a busy event loop is slow to hand it back, so rows go many at a time.
_ROWS_AT_ONCE = (512, 64, 8, 1)


class Save:
    """One run's changes, which land together or not at all. It writes each row at most once."""

    __slots__ = ("rows", "run", "statements")

    def __init__(self, run: int) -> None:
        self.run = run
        # Two lists, since the garbage collector soon stops tracking a tuple of plain values, and never a pair.
        self.statements: list[Statement] = []
        self.rows: list[tuple[object, ...]] = []

    def add(self, statement: Statement, row: tuple[object, ...]) -> None:
        self.statements.append(statement)
        self.rows.append(row)

    def run_row(self, row: RunRow) -> None:
        self.add(_RUN, row)

    def progress(self, progress: Progress) -> None:
        self.add(_PROGRESS, (self.run, *progress))

    def machine(self, path: Path, place: bytes, context: bytes) -> None:
        self.add(_MACHINE, (self.run, to_json(path), place, context))

    def drop_machine(self, path: Path) -> None:
        self.add(_DROP_MACHINE, (self.run, to_json(path)))

    def ledger(self, row: LedgerRow) -> None:
        data, duty = row.row and to_json(row.row), row.duty and to_json(row.duty)
        values = (row.serial, row.kind, row.slot, row.began, row.state, data or None, duty, row.call, row.outcome)
        self.add(_LEDGER, (self.run, *values))

    def drop_ledger(self, serial: int) -> None:
        self.add(_DROP_LEDGER, (self.run, serial))

    def duty(self, duty: DutyRow) -> None:
        self.add(_DUTY, (self.run, duty.serial, duty.kind, duty.key, to_json(duty.data), duty.cause))

    def drop_duty(self, serial: int) -> None:
        self.add(_DROP_DUTY, (self.run, serial))

    def memo(self, key: str, value: object) -> None:
        """None forgets it."""
        if value is None:
            self.add(_DROP_MEMO, (self.run, key))
        else:
            self.add(_MEMO, (self.run, key, to_json(value)))

    def journal(self, upto: int, last_frame: int, steps: bytes | None, frames: bytes | None) -> None:
        """`upto` counts all the bytes that the run has ever journalled, these included."""
        self.add(_JOURNAL, (self.run, upto, last_frame, steps, frames))

    def prune_journal(self, upto: int) -> None:
        self.add(_PRUNE_JOURNAL, (self.run, upto))

    def said(self, number: int, entry: Mapping[str, Any]) -> None:
        self.add(_SAID, (self.run, number, to_json(entry)))

    def forget(self, run: int) -> None:
        """Delete a whole run, which need not be this one."""
        for statement in _FORGET:
            self.add(statement, (run,))


def commit(db: sqlite3.Connection, saves: Iterable[Save]) -> None:
    grouped: dict[Statement, list[tuple[object, ...]]] = {}
    for save in saves:
        for statement, values in zip(save.statements, save.rows, strict=True):
            grouped.setdefault(statement, []).append(values)
    with db:
        db.execute("BEGIN IMMEDIATE")
        for statement, rows in grouped.items():
            _execute(db, statement, rows)
        if not grouped:  # only asking whether the disk takes writes again
            db.execute(f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]}")


def _execute(db: sqlite3.Connection, statement: Statement, rows: list[tuple[object, ...]]) -> None:
    if not statement.values:
        db.executemany(statement.sql, rows)
        return
    done = 0
    for count in _ROWS_AT_ONCE:
        while len(rows) - done >= count:
            db.execute(_for_rows(statement, count), tuple(chain.from_iterable(rows[done : done + count])))
            done += count


@cache
def _for_rows(statement: Statement, count: int) -> str:
    return statement.sql.format(", ".join([statement.values] * count))
