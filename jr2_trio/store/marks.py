"""Small values that belong to no run: where each schedule has got to, and which deliveries were taken."""

import sqlite3
from typing import Any

from pydantic_core import from_json, to_json

from .writes import Save, Statement

_PUT = Statement("REPLACE INTO marks VALUES (?, ?, ?, CAST(? AS TEXT))")
_DROP = Statement("DELETE FROM marks WHERE kind = ? AND key = ?")
_EXPIRE = Statement("DELETE FROM marks WHERE expires < ?")


def read(db: sqlite3.Connection, kind: str, key: str) -> Any:
    found = db.execute("SELECT value FROM marks WHERE kind = ? AND key = ?", (kind, key)).fetchone()
    return found and from_json(found[0])


def read_all(db: sqlite3.Connection, kind: str) -> dict[str, Any]:
    return {key: from_json(value) for key, value in db.execute("SELECT key, value FROM marks WHERE kind = ?", (kind,))}


def any_expired(db: sqlite3.Connection, now: float) -> bool:
    return db.execute("SELECT 1 FROM marks WHERE expires < ?", (now,)).fetchone() is not None


def put(kind: str, key: str, value: object, expires: float | None = None) -> Save:
    return _save(_PUT, kind, key, expires, to_json(value))


def drop(kind: str, key: str) -> Save:
    return _save(_DROP, kind, key)


def expire(now: float) -> Save:
    return _save(_EXPIRE, now)


def _save(statement: Statement, *values: object) -> Save:
    save = Save(0)
    save.add(statement, values)
    return save
