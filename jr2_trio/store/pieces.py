"""Saving a large context in pieces, so that a step writes what it changed and not the whole.

Its row in `machines` then has `@` and the numbers of its pieces, in order, where the JSON would be. A new version keeps
each old piece that it still contains. A context that has shrunk leaves its pieces until it grows or ends.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise

from pydantic_core import from_json, to_json

from jr2_trio.records import MachineRow

LARGE = 64 << 10
_MARK = b"@"
_PIECE = 8 << 10
_SMALLEST_KEPT = _PIECE // 4
"""A smaller one is merged with what is beside it, so that edits do not grind a context to dust."""
_LOOK_AHEAD = 256 << 10
_OWN = "run = ? AND path = CAST(? AS TEXT)"


def as_stored(db: sqlite3.Connection, row: MachineRow) -> MachineRow:
    """Of a large context, write the pieces that the store lacks, and return the row that names them."""
    if len(row.context) <= LARGE:
        return row
    key, text = (row.run, row.path), row.context
    old = _pieces(db, *key)
    before = db.execute(
        f"SELECT CAST(context AS BLOB) FROM machines WHERE {_OWN} AND context GLOB '@*'", key
    ).fetchone()
    numbers = count(max(old, default=0) + 1)
    layout, new = list[int](), list[tuple[int, int, int]]()
    for number, start, end in _cut(text, old, from_json(before[0][1:]) if before else ()):
        layout.append(number or next(numbers))
        if number is None:
            new.append((layout[-1], start + 1, end - start))
    db.execute(
        f"DELETE FROM pieces WHERE {_OWN} AND number IN (SELECT value FROM json_each(?))",
        (*key, to_json(old.keys() - layout).decode()),
    )
    db.execute(
        "INSERT INTO pieces SELECT ?, CAST(? AS TEXT), json_extract(value, '$[0]'), "
        "substr(?, json_extract(value, '$[1]'), json_extract(value, '$[2]')) FROM json_each(?)",
        (*key, text, to_json(new).decode()),
    )
    return row._replace(context=_MARK + to_json(layout))


def whole(db: sqlite3.Connection, run: int, path: bytes, saved: bytes) -> bytes:
    """The context whose row has `saved`. Raises `ValueError` if a piece is missing."""
    if not saved.startswith(_MARK):
        return saved
    pieces = _pieces(db, run, path)
    try:
        return b"".join([pieces[number] for number in from_json(saved[1:])])
    except KeyError as error:
        raise ValueError(f"piece {error} of a context is missing") from None


def _pieces(db: sqlite3.Connection, run: int, path: bytes) -> dict[int, bytes]:
    # All in one row, since each row gives up the GIL, and a busy event loop is slow to hand it back.
    text, sizes = db.execute(
        "SELECT CAST(group_concat(text, '') AS BLOB), json_group_array(json_array(number, length(text))) "
        f"FROM pieces WHERE {_OWN}",
        (run, path),
    ).fetchone()
    pieces, end = {}, 0
    for number, size in from_json(sizes):
        pieces[number] = text[end : (end := end + size)]
    return pieces


def _cut(text: bytes, old: Mapping[int, bytes], order: Sequence[int]) -> Iterator[tuple[int | None, int, int]]:
    """Stretches that cover the text, each with the number of the old piece that it equals, if any."""
    done = 0
    for number in order:
        piece = old.get(number, b"")
        if len(piece) < _SMALLEST_KEPT:
            continue
        found = done if text.startswith(piece, done) else text.find(piece, done, done + _LOOK_AHEAD)
        if found >= 0:
            yield from _fresh(done, found)
            yield number, found, (done := found + len(piece))
    yield from _fresh(done, len(text))


def _fresh(start: int, end: int) -> Iterator[tuple[None, int, int]]:
    return ((None, *stretch) for stretch in pairwise([*range(start, end, _PIECE), end]))
