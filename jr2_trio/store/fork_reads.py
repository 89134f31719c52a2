"""The queries that forks need."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json

_EVER = 2**62


def links(db: sqlite3.Connection) -> list[tuple[str, str, int]]:
    """Each fork's id, its original's, and the step at which they part. Oldest first."""
    query = "SELECT id, value FROM memos JOIN runs USING (run) WHERE key = 'fork' AND json_valid(value) ORDER BY run"
    return [(fork, *from_json(value)[:2]) for fork, value in db.execute(query)]


def effects_since(
    db: sqlite3.Connection, run: int, serial: int, in_flight: Sequence[int], turns: Sequence[int], again: Sequence[int]
) -> list[tuple[str, str, int, float, str | None]]:
    """The slot, kind, count, last start and last outcome of the Effects after `serial`, and of those `in_flight`.

    With them go the tool calls that `turns` had not finished, and all that the Turns in `again` made.
    """
    among = "IN (SELECT value FROM json_each(?))"
    query = f"""
        SELECT slot, kind, count(*), max(began), outcome FROM ledger
        WHERE run = ? AND kind NOT IN ('agent', 'workspace') AND (
            serial > ? OR serial {among}
            OR (state != 'settled' AND CAST(call AS INTEGER) {among}) OR CAST(call AS INTEGER) {among}
        )
        GROUP BY slot, kind ORDER BY 4, 1
    """
    return db.execute(query, (run, serial, *(to_json(each).decode() for each in (in_flight, turns, again)))).fetchall()


def entries(db: sqlite3.Connection, run: int, last: int) -> list[tuple[int, bytes]]:
    query = "SELECT number, CAST(entry AS BLOB) FROM conversations WHERE run = ? AND number <= ?"
    return db.execute(query, (run, last)).fetchall()


def conversations_of_turns(db: sqlite3.Connection, run: int, checkpoint: int) -> dict[int, str]:
    """The one that each Turn was in by that checkpoint, if it had been prompted."""
    query = "SELECT turn, conversation FROM histories WHERE run = ? AND checkpoint <= ? ORDER BY rowid"
    return dict(db.execute(query, (run, checkpoint)).fetchall())


def history(
    db: sqlite3.Connection, run: int, conversation: str, serial: int = _EVER, cuts: dict[int, int] | None = None
) -> tuple[bytes, bool] | None:
    """What the Turns up to `serial` left of it, and whether that begins with what the run inherited.

    Of a Turn in `cuts`, only what came by that checkpoint counts. It is None if the conversation's start is missing.
    """
    query = """
        SELECT turn, checkpoint, from_start, CAST(text AS BLOB) FROM histories
        WHERE run = ? AND conversation = ? AND turn <= ? ORDER BY rowid DESC
    """
    texts: list[Any] = []
    for turn, checkpoint, from_start, text in db.execute(query, (run, conversation, serial)):
        if checkpoint <= (cuts or {}).get(turn, _EVER):
            texts.append(text)
            if from_start:
                return b"".join(reversed(texts)), turn == 0
    return None
