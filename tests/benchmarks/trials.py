"""What every contender's process shares. It needs only the standard library, since each peer has its own Python.

A trial is a function of a `Trial` that returns its figures. `python -m MODULE TRIAL_AS_JSON` runs one.
"""

import gc
import json
import os
import socket
import statistics
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

STEPS_OF_EACH = 10
IDLE_SECONDS = 4
PARKED_AT_ONCE = 100
_ROUNDS = 5
_ANSWERS = 1000


@dataclass(frozen=True)
class Trial:
    name: str
    size: int
    seconds: float
    """How long a contender may work. One that is too slow for `size` does as much as fits, and says how much."""
    folder: str
    launched: float
    """When the process was started, on the machine's monotonic clock."""
    gc_thresholds: tuple[int, int, int]
    """Those of `jr2 serve`, for every contender alike."""

    def path(self, name):
        return Path(self.folder, name)

    def end(self, figures):
        """Ends the process as a crash would, so that no contender tidies its store before a restart."""
        self.path("figures.json").write_text(json.dumps(figures))
        os._exit(0)


def run(trials):
    trial = Trial(**json.loads(sys.argv[1]))
    gc.set_threshold(*trial.gc_thresholds)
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
    while len(spent) < _ROUNDS and sum(spent) + spent[-1] < trial.seconds / 2:
        spent.append(timed(count))
    return {"rate": count * each / statistics.median(spent), "size": count}


def parking(trial, park, *, servers=()):
    """What parked runs cost. `park(count)` returns the ids of that many more, once all of them wait."""
    processes = [os.getpid(), *servers]
    ids = park(PARKED_AT_ONCE)
    before, deadline = resident_bytes(processes), time.monotonic() + trial.seconds
    while len(ids) < trial.size and (time.monotonic() < deadline or len(ids) == PARKED_AT_ONCE):
        ids += park(PARKED_AT_ONCE)
    time.sleep(1)
    began = cpu_seconds(processes)
    time.sleep(IDLE_SECONDS)
    idle = (cpu_seconds(processes) - began) / IDLE_SECONDS
    each = (resident_bytes(processes) - before) / (len(ids) - PARKED_AT_ONCE)
    trial.path("parked.json").write_text(json.dumps(ids))
    return {"bytes": max(each, 0), "idle": idle, "size": len(ids)}


def answering(trial, answer, *, launched=None):
    """The restart, then each later answer. `answer(id)` returns once that run is done, and checks its result."""
    ids = json.loads(trial.path("parked.json").read_text())
    answer(ids[len(ids) // 2])
    restart = time.monotonic() - (launched or trial.launched)
    waits, deadline = [], time.monotonic() + trial.seconds
    for run_id in ids[1 :: max(len(ids) // _ANSWERS, 10)]:
        if run_id != ids[len(ids) // 2] and (time.monotonic() < deadline or len(waits) < 2):
            began = time.perf_counter()
            answer(run_id)
            waits.append(time.perf_counter() - began)
    return {"restart": restart, **spread(waits), "answers": len(waits), "size": len(ids)}


def spread(waits):
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[98]
    return {"median": statistics.median(waits), "p99": p99}


def resident_bytes(processes):
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in processes)
    return pages * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(processes):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in processes)
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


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
