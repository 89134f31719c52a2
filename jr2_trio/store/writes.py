"""Turning rows into SQL, and committing many saves as one transaction."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeAlias, cast, get_type_hints

from jr2_trio.records import (
    AuditRow,
    CheckpointRow,
    ConversationRow,
    Delete,
    DutyRow,
    HistoryRow,
    JournalRow,
    LabelRow,
    LedgerRow,
    MachineRow,
    MarkRow,
    MemoRow,
    ProgressRow,
    Row,
    RunRow,
    UsageRow,
    Write,
)

from . import pieces

Table: TypeAlias = Any
"""The class of its rows."""

RUN_TABLES: dict[Table, str] = {
    RunRow: "runs",
    ProgressRow: "progress",
    MachineRow: "machines",
    LedgerRow: "ledger",
    DutyRow: "duties",
    MemoRow: "memos",
    JournalRow: "journal",
    ConversationRow: "conversations",
    HistoryRow: "histories",
    CheckpointRow: "checkpoints",
    LabelRow: "labels",
}
"""The tables whose rows go when their run is swept."""
_TABLES: dict[Table, str] = {**RUN_TABLES, MarkRow: "marks", AuditRow: "audit", UsageRow: "usage"}

_CHANGING = ("fingerprint", "assembly", "status", "ended_at", "output", "problem", "pending")
_UPDATED_IN_PLACE: dict[Table, tuple[str, Sequence[str]]] = {
    RunRow: ("run", _CHANGING),  # so that the indexes on its other columns are left alone
    MemoRow: ("run, key", ("value",)),  # so that memos stay in the order of their first writing
}

# Each statement gives up the GIL, and a busy event loop is slow to hand it back, so rows go many at a time.
_ROWS_AT_ONCE = (512, 64, 16, 4)
_FEW_ROWS = _ROWS_AT_ONCE[-1]


def commit(db: sqlite3.Connection, saves: Iterable[Sequence[Write]]) -> int:
    """Returns the highest number among the runs whose own rows it wrote.

    Writes are grouped by table and not kept in order, so the saves must not write one row twice.
    """
    puts: dict[Table, list[Row]] = defaultdict(list)
    deletes: dict[str, list[list[object]]] = defaultdict(list)
    for write in chain.from_iterable(saves):
        if not isinstance(write, Delete):
            puts[type(write)].append(write)
            continue
        table: Table = write.table
        deletes[_delete(table, len(write.key), write.up_to)].append(key := _bound([write.key]))
        if table is MachineRow:
            deletes[_delete(table, len(key), False, "pieces")].append(key)
    with db:
        db.execute("BEGIN IMMEDIATE")
        for table, rows in puts.items():
            if table is MachineRow:
                rows[:] = [pieces.as_stored(db, row) for row in cast(list[MachineRow], rows)]
            done = 0
            while left := len(rows) - done:
                count = left if left < _FEW_ROWS else next(count for count in _ROWS_AT_ONCE if count <= left)
                db.execute(_put(table, count), _bound(rows[done : done + count]))
                done += count
        for sql, keys in deletes.items():
            db.executemany(sql, keys)
    return max(row.run for row in cast(list[RunRow], puts[RunRow])) if RunRow in puts else 0


def _bound(rows: Iterable[Iterable[object]]) -> list[object]:
    """sqlite3 seeks an adapter for each `bytes` and None, at a third of a save's cost. SQLite stores NaN as NULL."""
    return [v.decode() if type(v) is bytes else math.nan if v is None else v for row in rows for v in row]


def give_back_space(db: sqlite3.Connection) -> None:
    db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")


@cache
def json_columns(table: Table) -> frozenset[str]:
    """Those that are bytes in a row, and text in the store."""
    return frozenset(name for name, hint in get_type_hints(table).items() if hint in (bytes, bytes | None))


@cache
def _put(table: Table, count: int) -> str:
    values = f"({', '.join('?' * len(table._fields))})"
    into = f"INTO {_TABLES[table]} ({', '.join(table._fields)}) VALUES {', '.join([values] * count)}"
    if table not in _UPDATED_IN_PLACE:
        return f"REPLACE {into}"
    key, changing = _UPDATED_IN_PLACE[table]
    return f"INSERT {into} ON CONFLICT ({key}) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in changing)}"


@cache
def _delete(table: Table, width: int, up_to: bool, name: str | None = None) -> str:
    columns = table._fields[:width]
    tests = (f"{c} {'<=' if up_to and c == columns[-1] else '='} ?" for c in columns)
    return f"DELETE FROM {name or _TABLES[table]} WHERE {' AND '.join(tests)}"
