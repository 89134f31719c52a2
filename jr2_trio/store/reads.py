"""The store's queries. Each takes a connection, and is a method of `Store` to the rest of jr2."""

import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from jr2_trio.records import Cause, CheckpointRow, DueDuty, Duty, EndedRun, Intent, ProgressRow, RunRow, StoredRun

from . import pieces
from .writes import json_columns

_RUN_COLUMNS = ", ".join(f"CAST({name} AS BLOB)" if name in json_columns(RunRow) else name for name in RunRow._fields)
_LIVE = "status = 'active' AND pending IS NULL"
_CHOSEN = "run IN (SELECT value FROM json_each(?))"


def last_run(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(run), 0) FROM runs").fetchone()[0])


def unfinished(db: sqlite3.Connection, most_idle: int | None = None) -> tuple[list[StoredRun], range]:
    """The runs that have intents or duties and the oldest of the other live ones; then where the rest are."""
    end, query = last_run(db) + 1, f"SELECT run FROM runs WHERE {_LIVE} ORDER BY run LIMIT 1 OFFSET ?"
    found = None if most_idle is None else db.execute(query, (most_idle,)).fetchone()
    rest = range(found[0] if found else end, end)
    chosen = (
        f"SELECT run FROM runs WHERE {_LIVE} AND run < ? UNION SELECT run FROM duties UNION "
        "SELECT run FROM ledger INDEXED BY ledger_open CROSS JOIN runs USING (run) "
        "WHERE state = 'intent' AND status = 'active'"
    )
    return _load(db, f"run IN ({chosen}) AND (pending IS NULL OR status != 'active') ORDER BY run", (rest.start,)), rest


def live(db: sqlite3.Connection, numbers: range, limit: int) -> list[StoredRun]:
    """The oldest among those."""
    return _load(db, f"{_LIVE} AND run >= ? AND run < ? ORDER BY run LIMIT ?", (numbers.start, numbers.stop, limit))


def queued(db: sqlite3.Connection) -> list[StoredRun]:
    """In the order of their starts."""
    return _load(db, "pending IS NOT NULL AND +status = 'active' ORDER BY run", ())


def resumable(db: sqlite3.Connection) -> list[StoredRun]:
    return _load(db, "status IN ('error', 'drifted')", ())


def by_id(db: sqlite3.Connection, run_id: str) -> StoredRun | None:
    return next(iter(_load(db, "id = ?", (run_id,))), None)


def by_ids(db: sqlite3.Connection, run_ids: Sequence[str]) -> list[StoredRun]:
    return _load(db, "id IN (SELECT value FROM json_each(?))", (to_json(run_ids).decode(),))


def by_start_key(db: sqlite3.Connection, key: str) -> RunRow | None:
    found = db.execute(f"SELECT {_RUN_COLUMNS} FROM runs WHERE start_key = ?", (key,)).fetchone()
    return RunRow(*found) if found else None


def active_besides(db: sqlite3.Connection, prefix: str, key: str) -> list[str]:
    """The active runs whose start keys have that prefix, but for that key's own."""
    # `+` keeps SQLite on the index by status, since nearly all of a schedule's runs have ended.
    query = "SELECT id FROM runs WHERE status = 'active' AND +start_key GLOB ? AND +start_key != ?"
    return [run_id for (run_id,) in db.execute(query, (f"{prefix}*", key))]


def assembly_holders(db: sqlite3.Connection) -> list[tuple[str, str, str]]:
    """The Assembly, id and status of each run that is live or could be resumed."""
    return db.execute(
        "SELECT assembly, id, status FROM runs WHERE status IN ('active', 'error', 'drifted') AND assembly IS NOT NULL"
    ).fetchall()


def code_of_runs(db: sqlite3.Connection) -> list[tuple[str, str]]:
    """Each Assembly and Workflow that some run has, live or ended."""
    return db.execute("SELECT DISTINCT assembly, workflow FROM runs WHERE assembly IS NOT NULL").fetchall()


def expired(db: sqlite3.Connection, before: float, after: EndedRun | None, limit: int) -> list[EndedRun]:
    """Runs that ended before then and have no duty left, in the order of their ends. A drifted run never expires."""
    rows = db.execute(
        "SELECT ended_at, run, id, "
        "EXISTS (SELECT 1 FROM memos WHERE memos.run = runs.run AND key GLOB 'workspaces/*') FROM runs "
        "WHERE ended_at < ? AND (ended_at, run) > (?, ?) AND +status != 'drifted' "
        "AND run NOT IN (SELECT run FROM duties) ORDER BY ended_at, run LIMIT ?",
        (before, *(after[:2] if after else (-math.inf, 0)), limit),
    )
    return [EndedRun(*row) for row in rows]


def frames_after(db: sqlite3.Connection, run: int, frame_id: int) -> tuple[list[Any], bool]:
    """The saved `[id, name, data]` frames after that one, and whether the journal still reaches back to it."""
    texts, whole = [], False
    query = "SELECT upto, last_frame, frames, length(CAST(steps AS BLOB)) FROM journal WHERE run = ? ORDER BY upto DESC"
    for upto, last_frame, text, steps_length in db.execute(query, (run,)):
        if last_frame <= frame_id:
            whole = True
            break
        texts.append(text or "[]")
        whole = upto == len((text or "").encode()) + (steps_length or 0)  # the run's very first row
    return [frame for text in reversed(texts) for frame in from_json(text) if frame[0] > frame_id], whole


def steps(db: sqlite3.Connection, run: int, after: int = 0) -> list[Any]:
    """The saved steps after that one, oldest first."""
    saves = []
    query = "SELECT steps FROM journal WHERE run = ? AND steps IS NOT NULL ORDER BY upto DESC"
    for (text,) in db.execute(query, (run,)):
        saves.append(from_json(text))
        if saves[-1][0][0] <= after:
            break
    return [step for save in reversed(saves) for step in save if step[0] > after]


def conversation(db: sqlite3.Connection, run: int, after: int, limit: int) -> list[tuple[int, Any]]:
    query = "SELECT number, entry FROM conversations WHERE run = ? AND number > ? ORDER BY number LIMIT ?"
    return [(number, from_json(entry)) for number, entry in db.execute(query, (run, after, limit))]


def checkpoints(db: sqlite3.Connection, run: int) -> list[tuple[int, int, float, Any, str]]:
    """The step, entries, time, reason and subject of each, oldest first."""
    query = "SELECT step, entries, at, reason, about FROM checkpoints WHERE run = ? ORDER BY number"
    return db.execute(query, (run,)).fetchall()


def checkpoint_rows(db: sqlite3.Connection, run: int, step: int) -> list[CheckpointRow]:
    """The last one up to that step, after those that it builds on."""
    rows: list[CheckpointRow] = []
    columns = ", ".join(f"CAST({c} AS BLOB)" if c in json_columns(CheckpointRow) else c for c in CheckpointRow._fields)
    query = f"SELECT {columns} FROM checkpoints WHERE run = ? AND step <= ? ORDER BY number DESC"
    for found in db.execute(query, (run, step)):
        rows.append(CheckpointRow(*found))
        if rows[-1].is_whole:
            break
    return rows[::-1]


def mark(db: sqlite3.Connection, kind: str, key: str) -> Any:
    found = db.execute("SELECT value FROM marks WHERE kind = ? AND key = ?", (kind, key)).fetchone()
    return found and from_json(found[0])


def marks(db: sqlite3.Connection, kind: str) -> dict[str, Any]:
    return {key: from_json(value) for key, value in db.execute("SELECT key, value FROM marks WHERE kind = ?", (kind,))}


def first_mark(db: sqlite3.Connection, kind: str) -> tuple[str, Any] | None:
    """The lowest key, and its value."""
    found = db.execute("SELECT key, value FROM marks WHERE kind = ? ORDER BY key LIMIT 1", (kind,)).fetchone()
    return (found[0], from_json(found[1])) if found else None


def expired_marks(db: sqlite3.Connection, now: float) -> list[tuple[str, str]]:
    return db.execute("SELECT kind, key FROM marks WHERE expires < ?", (now,)).fetchall()


def _load(db: sqlite3.Connection, where: str, values: Sequence[object]) -> list[StoredRun]:
    runs = {
        row[0]: StoredRun(RunRow(*row), ProgressRow(row[0]))
        for row in db.execute(f"SELECT {_RUN_COLUMNS} FROM runs WHERE {where}", values)
    }
    chosen = (to_json(list(runs)).decode(),)
    for query, add in _parts(db) if runs else ():
        for run, *columns in db.execute(query, chosen):
            try:
                add(runs[run], *columns)
            except (ValueError, TypeError) as error:
                runs[run].damage = f"a row of it in the store is corrupt ({error})"
    return list(runs.values())


def _parts(db: sqlite3.Connection) -> Iterator[tuple[str, Callable[..., None]]]:
    yield f"SELECT * FROM progress WHERE {_CHOSEN}", _add_progress
    machines = f"SELECT run, path, CAST(place AS BLOB), CAST(context AS BLOB) FROM machines WHERE {_CHOSEN}"
    yield machines, partial(_add_machine, db)
    yield f"SELECT * FROM ledger INDEXED BY ledger_open WHERE {_CHOSEN} AND state = 'intent'", _add_ledger
    yield f"SELECT * FROM duties WHERE {_CHOSEN}", _add_duty
    yield f"SELECT * FROM memos WHERE {_CHOSEN} ORDER BY rowid", _add_memo


def _add_progress(run: StoredRun, *counters: int) -> None:
    run.progress = ProgressRow(run.row.run, *counters)


def _add_machine(db: sqlite3.Connection, run: StoredRun, path: str, place: bytes, context: bytes) -> None:
    run.machines[tuple(from_json(path))] = (place, pieces.whole(db, run.row.run, path.encode(), context))


def _add_ledger(run: StoredRun, *columns: Any) -> None:
    serial, kind, slot, began, _, row, duty, call, _ = columns
    run.intents[serial] = Intent(
        serial, kind, slot, began, row and from_json(row), duty and Duty(*from_json(duty)), call
    )


def _add_duty(run: StoredRun, serial: int, kind: str, key: str, data: str, cause: str) -> None:
    run.duties[serial] = DueDuty(serial, kind, key, from_json(data), Cause(cause))


def _add_memo(run: StoredRun, key: str, value: str) -> None:
    run.memos[key] = from_json(value)
