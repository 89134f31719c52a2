"""Queries over many runs: finding them, the audit, and usage. `within` names the only Workflows that may show."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from jr2_trio.records import STARTER_KEY
from jr2_trio.wire.base import instant
from jr2_trio.wire.callers import AuditEntry, AuditFilter, WorkflowNames
from jr2_trio.wire.fleet import UsageFilter, UsageTotal
from jr2_trio.wire.runs import RunFilter, Usage

_FEW = 500
_RUNS_AT_ONCE = 5000
_LAST_CHARACTER = "\U0010ffff"
_COVERED = (
    "EXISTS (SELECT 1 FROM json_each(?) AS name "
    "WHERE name.value IN (workflow, substr(workflow, 1, instr(workflow, '/') - 1)))"
)
_HAS_LABEL = "EXISTS (SELECT 1 FROM labels WHERE labels.run = runs.run AND key = ? AND value = ?)"
# A cancelled run keeps the rows of its child Machines, which its status does not show.
_PLACES_WITH = (
    "(SELECT group_concat('[' || path || ',' || place || ']') FROM machines "
    "WHERE machines.run = runs.run AND instr(place, ?) AND (path = '[]' OR status != 'cancelled'))"
)


class _Where:
    def __init__(self, within: WorkflowNames) -> None:
        self._tests: list[str] = []
        self.values: list[object] = []
        self.add(_COVERED, None if within == "all" else to_json(within).decode())

    def add(self, test: str, *values: object) -> None:
        """A test whose value is None is left out."""
        if None not in values:
            self._tests.append(test)
            self.values += values

    def add_prefix(self, column: str, prefix: str | None) -> None:
        self.add(f"{column} >= ? AND {column} < ?", prefix, f"{prefix}{_LAST_CHARACTER}")

    def __str__(self) -> str:
        return " AND ".join(self._tests) or "1"


class Matches(NamedTuple):
    ids: list[str]
    below: int | None
    """Where to go on, if there is more to search."""


def matching(db: sqlite3.Connection, wanted: RunFilter, within: WorkflowNames, below: int | None) -> Matches:
    """Run ids, newest first. No index has states, so that search stops now and then to let other reads by."""
    labels = [*wanted.labels.items(), *([(STARTER_KEY, wanted.caller)] if wanted.caller else [])]
    where, source, order = _Where(within), "runs", "runs.run"
    if wanted.prefix:
        source = "runs INDEXED BY sqlite_autoindex_runs_1"
    elif (leading := _rarest(db, labels, wanted)) is not None:
        source, order = "labels AS leading INDEXED BY labels_by_value CROSS JOIN runs USING (run)", "leading.run"
        where.add("leading.key = ? AND leading.value = ?", *leading)
        labels.remove(leading)
    # `+` keeps SQLite on the index by status, since nearly all of a Workflow's runs are done.
    where.add("workflow = ?" if wanted.status in (None, "done") else "+workflow = ?", wanted.workflow)
    where.add("status = ?", wanted.status)
    where.add("started_at >= ?", wanted.since and wanted.since.timestamp())
    where.add_prefix("id", wanted.prefix)
    where.add(f"{order} < (SELECT run FROM runs WHERE id = ?)", None if below else wanted.before)
    where.add(f"{order} < ?", below)
    for label in labels:
        where.add(_HAS_LABEL, *label)
    rest = f"FROM {source} WHERE {where} ORDER BY {order} DESC LIMIT ?"
    if wanted.state is None:
        return Matches([id for (id,) in db.execute(f"SELECT id {rest}", (*where.values, wanted.limit or -1))], None)
    word, ids = to_json(wanted.state.rpartition(".")[2]).decode(), list[str]()
    rows = db.execute(f"SELECT runs.run, id, {_PLACES_WITH} {rest}", (word, *where.values, _RUNS_AT_ONCE))
    for count, (run, id, places) in enumerate(rows, 1):
        if places and _is_in_state(places, wanted.state):
            ids.append(id)
        if len(ids) == wanted.limit or count == _RUNS_AT_ONCE:
            return Matches(ids, run)
    return Matches(ids, None)


def _rarest(db: sqlite3.Connection, labels: Sequence[tuple[str, str]], wanted: RunFilter) -> tuple[str, str] | None:
    """The label whose index to walk, unless fewer runs have the status."""

    def count(rows: str, *values: object) -> int:
        return int(db.execute(f"SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {_FEW})", values).fetchone()[0])

    if not labels:
        return None
    fewest, label = min((count("labels WHERE key = ? AND value = ?", *each), each) for each in labels)
    if wanted.status not in (None, "done") and count("runs WHERE status = ?", wanted.status) <= fewest:
        return None
    return label


def _is_in_state(places: str, state: str) -> bool:
    """The name may begin in the Machine's path, as a Gate's does, but it ends in a state."""
    try:
        return any(
            f".{state}." in f"{('.' + '.'.join(path))[-len(state) :]}.{leaf}."
            for path, place in from_json(f"[{places}]")
            for leaf in _leaves(place["value"])
        )
    except (ValueError, LookupError, TypeError):  # a corrupt run is in no state
        return False


def _leaves(value: Any) -> Iterator[str]:
    if not isinstance(value, dict):
        yield value
        return
    for key, inner in value.items():
        yield from (f"{key}.{leaf}" for leaf in _leaves(inner or ""))


def starting_with(db: sqlite3.Connection, prefix: str, limit: int, within: WorkflowNames) -> list[str]:
    where = _Where(within)
    where.add_prefix("id", prefix)
    return [
        id for (id,) in db.execute(f"SELECT id FROM runs WHERE {where} ORDER BY id LIMIT ?", (*where.values, limit))
    ]


def workflow_of(db: sqlite3.Connection, run_id: str) -> str | None:
    found = db.execute("SELECT workflow FROM runs WHERE id = ?", (run_id,)).fetchone()
    return found[0] if found else None


def audit(db: sqlite3.Connection, wanted: AuditFilter, within: WorkflowNames) -> list[AuditEntry]:
    """Oldest first."""
    where = _Where(within)
    where.add("+number > ?" if wanted.run else "number > ?", wanted.after)  # `+` keeps SQLite on the index by run
    where.add_prefix("run_id", wanted.run)
    where.add("workflow = ?", wanted.workflow)
    where.add("action = ?", wanted.action)
    where.add("at >= ?", wanted.since and wanted.since.timestamp())
    where.add("json_extract(caller, '$.via') || '/' || json_extract(caller, '$.name') = ?", wanted.caller)
    order = "+number" if wanted.run else "number"
    query = (
        f"SELECT number, at, action, caller, workflow, run_id, detail FROM audit WHERE {where} ORDER BY {order} LIMIT ?"
    )
    return [
        AuditEntry(
            number=number,
            at=instant(at),
            action=action,
            caller=from_json(caller),
            workflow=workflow,
            run_id=run_id,
            detail=detail and from_json(detail),
        )
        for number, at, action, caller, workflow, run_id, detail in db.execute(query, (*where.values, wanted.limit))
    ]


def usage(db: sqlite3.Connection, wanted: UsageFilter, within: WorkflowNames) -> list[UsageTotal]:
    where = _Where(within)
    where.add("at >= ?", wanted.since and wanted.since.timestamp())
    where.add("at < ?", wanted.until and wanted.until.timestamp())
    where.add("workflow = ?", wanted.workflow)
    keys = ["date(at, 'unixepoch')" if key == "day" else key for key in wanted.by]
    columns = [*keys, "count(DISTINCT run_id)", *(f"sum({name})" for name in Usage.model_fields)]
    grouped = f"GROUP BY {', '.join(keys)} ORDER BY {', '.join(keys)}" if keys else ""
    names = [*wanted.by, "runs", *Usage.model_fields]
    rows = db.execute(f"SELECT {', '.join(columns)} FROM usage WHERE {where} {grouped}", where.values)
    return [UsageTotal.model_validate(dict(zip(names, row, strict=True))) for row in rows if row[len(keys)]]
