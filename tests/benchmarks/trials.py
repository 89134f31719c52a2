"""What every contender's process shares. It needs only the standard library, since each peer has its own Python.

A trial is a function of a `Trial` that returns its figures. `python -m MODULE TRIAL_AS_JSON` runs one.
"""

import json
import os
import socket
import sqlite3
import statistics
import sys
import time
import traceback
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

STEPS_OF_EACH = 10
PARKED_AT_ONCE = 100
COPIED_ID = "printf('%08x-0000-4000-8000-%012x', n * 2654435761 % 4294967296, n)"
_ROUNDS = 5
_ROUNDS_SECONDS = 6
_ANSWERS = 200
_ANSWERS_SECONDS = 2


@dataclass(frozen=True)
class Trial:
    name: str
    size: int
    seconds: float
    """How long a contender may work. One that is too slow for `size` does as much as fits, and says how much."""
    folder: str
    launched: float
    """When the process was started, on the machine's monotonic clock."""

    def path(self, name):
        return Path(self.folder, name)

    def end(self, figures):
        """Ends the process as a crash would, so that no contender tidies its store before a restart."""
        self.path("figures.json").write_text(json.dumps(figures))
        os._exit(0)


def run(trials):
    trial = Trial(**json.loads(sys.argv[1]))
    try:
        trial.end(trials[trial.name](trial))
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def rate(trial, work, *, each=1):
    """The median rate of `work(count)`, which does `count * each` things and checks that it did them."""

    def timed(count):
        began = time.perf_counter()
        work(count)
        return time.perf_counter() - began

    timed(1)
    warm_up = max(trial.size // 25, 2)
    count = max(min(trial.size, int(warm_up * trial.seconds / timed(warm_up))), warm_up)
    spent = [timed(count)]
    while len(spent) < _ROUNDS and sum(spent) + spent[-1] < min(trial.seconds, _ROUNDS_SECONDS):
        spent.append(timed(count))
    return {"rate": count * each / statistics.median(spent), "size": count}


def parking(trial, park, *, servers=()):
    """What parked runs cost. `park(count)` returns the ids of that many more, once all of them wait."""
    processes = [os.getpid(), *servers]
    ids = park(PARKED_AT_ONCE)
    before, deadline = resident_bytes(processes), time.monotonic() + trial.seconds
    while len(ids) < trial.size and (time.monotonic() < deadline or len(ids) == PARKED_AT_ONCE):
        ids += park(PARKED_AT_ONCE)
    each = (resident_bytes(processes) - before) / (len(ids) - PARKED_AT_ONCE)
    trial.path("parked.json").write_text(json.dumps(ids))
    return {"bytes": max(each, 0), "size": len(ids)}


def answering(trial, answer, *, launched=None, settle=lambda: None):
    """The restart, then each later answer. `answer(id)` returns once that run is done, and checks its result."""
    ids = json.loads(trial.path("parked.json").read_text())
    answer(ids.pop(len(ids) // 2))
    restart = time.monotonic() - (launched or trial.launched)
    settle()
    waits, deadline = [], time.monotonic() + _ANSWERS_SECONDS
    for run_id in ids[:: max(len(ids) // _ANSWERS, 10)]:
        if time.monotonic() < deadline:
            began = time.perf_counter()
            answer(run_id)
            waits.append(time.perf_counter() - began)
    return {"restart": restart, "median": statistics.median(waits), "size": len(ids) + 1}


def both_sizes(usual, large):
    """The figures of a trial that is taken at a tenth of its size and at all of it."""
    return {f"{name}.{at}": figures[name] for at, figures in (("usual", usual), ("large", large)) for name in usual}


def copy_rows(store, marker, copies, replaced):
    """Copy the rows of each table that has the column `marker`. In `replaced`, `n` is the copy's number.

    This is the one step that goes behind an API, through which so many runs would take minutes to make.
    """
    with closing(sqlite3.connect(store)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]
            if marker in columns and db.execute(f"SELECT 1 FROM {table}").fetchone():
                db.executescript(
                    f"CREATE TEMP TABLE original AS SELECT * FROM {table}; "
                    f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {copies}) "
                    f"INSERT INTO {table} SELECT {', '.join(replaced.get(name, name) for name in columns)} "
                    "FROM copies CROSS JOIN original; DROP TABLE original"
                )
        db.executescript("PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL")
    os.sync()  # or opening it would pay for that


def copy_the_run(store, copies):
    """In a store of jr2's that has one. Returns the ids of all."""
    copy_rows(store, "run", copies, {"run": "run + n", "id": COPIED_ID})
    with closing(sqlite3.connect(store)) as db:
        return [run_id for (run_id,) in db.execute("SELECT id FROM runs ORDER BY run")]


def resident_bytes(processes):
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in processes)
    return pages * os.sysconf("SC_PAGE_SIZE")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_listening(port, process):
    while process.poll() is None:
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionRefusedError:
            time.sleep(0.005)
    raise RuntimeError(f"{process.args[0]} ended with code {process.returncode} before it listened")
