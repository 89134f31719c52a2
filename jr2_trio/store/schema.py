"""The store's tables, and the migrations that bring an older file up to them.

`PRAGMA user_version` is the number of migrations applied. A released migration never changes; a new format is
a new entry at the end. The JSON in the rows belongs to the format too.
"""

import sqlite3
from contextlib import suppress

from jr2_trio.wire.errors import StoreError

APPLICATION_ID = int.from_bytes(b"jr2t")

MIGRATIONS = (
    """
    CREATE TABLE runs (
        run INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        workflow TEXT NOT NULL,
        instance_id TEXT NOT NULL,
        started_at REAL NOT NULL,
        fingerprint TEXT NOT NULL,
        assembly TEXT,
        start_key TEXT,
        dispatched_by TEXT,
        status TEXT NOT NULL,
        ended_at REAL,
        output TEXT,
        problem TEXT,
        pending TEXT
    );
    CREATE UNIQUE INDEX runs_by_key ON runs (start_key) WHERE start_key IS NOT NULL;
    CREATE INDEX runs_by_status ON runs (status, run);
    CREATE INDEX runs_by_workflow ON runs (workflow, run);
    CREATE INDEX runs_by_end ON runs (ended_at) WHERE ended_at IS NOT NULL;
    CREATE INDEX runs_queued ON runs (run) WHERE pending IS NOT NULL;

    CREATE TABLE progress (
        run INTEGER PRIMARY KEY,
        serial INTEGER NOT NULL,
        steps INTEGER NOT NULL,
        frames INTEGER NOT NULL,
        journal_bytes INTEGER NOT NULL,
        said INTEGER NOT NULL
    );
    CREATE TABLE machines (
        run INTEGER NOT NULL,
        path TEXT NOT NULL,
        place TEXT NOT NULL,
        context TEXT NOT NULL,
        PRIMARY KEY (run, path)
    ) WITHOUT ROWID;
    CREATE TABLE ledger (
        run INTEGER NOT NULL,
        serial INTEGER NOT NULL,
        kind TEXT NOT NULL,
        slot TEXT NOT NULL,
        began REAL NOT NULL,
        state TEXT NOT NULL,
        row TEXT,
        duty TEXT,
        call TEXT,
        outcome TEXT,
        PRIMARY KEY (run, serial)
    ) WITHOUT ROWID;
    CREATE INDEX ledger_open ON ledger (run) WHERE state = 'intent';
    CREATE TABLE duties (
        run INTEGER NOT NULL,
        serial INTEGER NOT NULL,
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        data TEXT NOT NULL,
        cause TEXT NOT NULL,
        PRIMARY KEY (run, serial)
    ) WITHOUT ROWID;
    CREATE TABLE memos (
        run INTEGER NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,
        UNIQUE (run, key)
    );
    CREATE TABLE journal (
        run INTEGER NOT NULL,
        upto INTEGER NOT NULL,
        last_frame INTEGER NOT NULL,
        steps TEXT,
        frames TEXT,
        PRIMARY KEY (run, upto)
    ) WITHOUT ROWID;
    CREATE TABLE conversations (
        run INTEGER NOT NULL,
        number INTEGER NOT NULL,
        entry TEXT NOT NULL,
        PRIMARY KEY (run, number)
    ) WITHOUT ROWID;

    CREATE TABLE marks (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        expires REAL,
        value TEXT NOT NULL,
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
    CREATE INDEX marks_by_expiry ON marks (expires) WHERE expires IS NOT NULL;
    """,
    """
    ALTER TABLE runs ADD COLUMN start_digest TEXT;
    ALTER TABLE progress RENAME COLUMN said TO entries;
    ALTER TABLE progress ADD COLUMN checkpoints INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE checkpoints (
        run INTEGER NOT NULL,
        number INTEGER NOT NULL,
        step INTEGER NOT NULL,
        entries INTEGER NOT NULL,
        serial INTEGER NOT NULL,
        at REAL NOT NULL,
        reason TEXT NOT NULL,
        about TEXT NOT NULL,
        is_whole INTEGER NOT NULL,
        machines TEXT,
        memos TEXT NOT NULL,
        PRIMARY KEY (run, number)
    ) WITHOUT ROWID;

    CREATE TABLE histories (
        run INTEGER NOT NULL,
        conversation TEXT NOT NULL,
        turn INTEGER NOT NULL,
        checkpoint INTEGER NOT NULL,
        from_start INTEGER NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX histories_by_conversation ON histories (run, conversation);
    CREATE INDEX memos_of_forks ON memos (run) WHERE key = 'fork';

    CREATE TABLE pieces (
        run INTEGER NOT NULL,
        path TEXT NOT NULL,
        number INTEGER NOT NULL,
        text BLOB NOT NULL,
        UNIQUE (run, path, number)
    );

    CREATE TABLE labels (
        run INTEGER NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (run, key)
    ) WITHOUT ROWID;
    CREATE INDEX labels_by_value ON labels (key, value, run);
    CREATE TABLE audit (
        number INTEGER PRIMARY KEY,
        at REAL NOT NULL,
        action TEXT NOT NULL,
        caller TEXT NOT NULL,
        workflow TEXT,
        run_id TEXT,
        detail TEXT
    );
    CREATE INDEX audit_by_run ON audit (run_id);
    CREATE TABLE usage (
        at REAL NOT NULL,
        run_id TEXT NOT NULL,
        workflow TEXT NOT NULL,
        model TEXT,
        caller TEXT,
        input INTEGER NOT NULL,
        output INTEGER NOT NULL,
        cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL,
        cost REAL NOT NULL,
        requests INTEGER NOT NULL,
        unpriced INTEGER NOT NULL
    );
    CREATE INDEX usage_by_time ON usage (at);
    -- A run of format 1 has only its total, which is counted at its start, with no model and no Caller.
    INSERT INTO usage
        SELECT started_at, id, workflow, NULL, NULL,
            coalesce(json_extract(value, '$.input'), 0), coalesce(json_extract(value, '$.output'), 0),
            coalesce(json_extract(value, '$.cache_read'), 0), coalesce(json_extract(value, '$.cache_write'), 0),
            coalesce(json_extract(value, '$.cost'), 0), coalesce(json_extract(value, '$.requests'), 0),
            coalesce(json_extract(value, '$.unpriced'), 0)
        FROM memos JOIN runs USING (run) WHERE key = 'usage' AND json_valid(value);

    -- A memo's key now begins with the field of the run's Memory that it belongs to.
    UPDATE memos SET value = json_extract(value, '$[1]') WHERE key GLOB 'receipt/tool/*' AND json_valid(value);
    UPDATE memos SET value = '""' WHERE key GLOB 'receipt/*' AND value = 'true';
    UPDATE memos SET key = CASE
        WHEN key IN ('usage', 'limit-keys') OR key GLOB 'dispatched/*' OR key GLOB 'notices/*' THEN key
        WHEN key GLOB 'hold/*' THEN 'holds/' || substr(key, 6)
        WHEN key GLOB 'last-pick/*' THEN 'last_picks/' || substr(key, 11)
        WHEN key GLOB 'conversation/*' THEN 'continued/' || substr(key, 14)
        WHEN key GLOB 'receipt/tool/*' THEN 'tool_results/' || substr(key, 14)
        WHEN key GLOB 'receipt/pick/*' OR key GLOB 'receipt/delivery/*' THEN 'picks/' || substr(key, 9)
        WHEN key GLOB 'receipt/*' THEN 'sends/' || substr(key, 9)
        ELSE 'notes/' || key
    END;
    INSERT INTO memos
        SELECT memos.run, 'limit_keys/' || item.key, json_quote(item.value)
        FROM memos, json_each(memos.value) AS item WHERE memos.key = 'limit-keys' AND json_valid(memos.value);
    DELETE FROM memos WHERE key = 'limit-keys';
    """,
)


def migrate(db: sqlite3.Connection, name: str) -> None:
    """Each migration is one transaction, so a kill leaves the file at some whole version."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    (application,) = db.execute("PRAGMA application_id").fetchone()
    if application != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise StoreError(f"{name} is another program's database. Give jr2 a file of its own.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{name} was written by a newer release of jr2 (store format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). Upgrade jr2-trio. The file was not changed."
        )
    if not version:  # a step changes a few bytes in each of eight pages, and each is written whole
        db.execute("PRAGMA page_size = 2048")
    if db.execute("PRAGMA auto_vacuum").fetchone() == (0,):  # without it, a sweep never shrinks the file
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        if version:
            with suppress(sqlite3.OperationalError):  # this needs room for a copy, so it may wait for a later start
                db.execute("VACUUM")
    db.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(
            f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {APPLICATION_ID}; "
            f"PRAGMA user_version = {number}; COMMIT"
        )
