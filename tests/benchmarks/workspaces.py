"""How soon a Workspace on a warm cache is ready, alone and 20 at once, and what its processes take.

python -m tests.benchmarks.workspaces

Ready is from `start` to the body's first Gate. The first command also waits for the Harness and the
Custodian. The 20 commands then wait until all have begun, so the memory is that of 20 Sandboxes that work at
one time.
"""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import trio

from jr2_trio import Command, Event, Machine, WorkspaceLost, open_orchestrator, workspace
from tests.git_servers import make_origin
from tests.sandbox.rig import keepers_under

FILES = {f"package_{n // 50}/module_{n}.py": f"VALUE = {n}\n" * 200 for n in range(1000)}
ALONE, AT_ONCE = 5, 20


class Work(Event):
    pass


def workflow(origin):
    body = Machine("bench")
    ready, working = body.state("ready"), body.state("working")
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    ready.gate()
    ready.on(Work, to=working)
    script = "touch /work/begun; until [ -e /work/go ]; do sleep 0.2; done"
    working.invoke(Command("wait", ["sh", "-c", script])).on_outcome(to=body.final("done"))
    return workspace(body, repos={"app": origin})


def processes_under(state):
    """The keepers of this state folder, and all that they started."""
    children, found = {}, list(map(str, keepers_under(state)))
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            children.setdefault(parent, []).append(process.name)
    for pid in found:
        found += children.get(pid, [])
    return found


def proportional_mib(pids):
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0])
    return total / 1024


async def measure(jr2, state, count):
    """Seconds until all are ready, more seconds until all run a command, and MiB for each by then."""
    began = time.perf_counter()
    runs = [await jr2.start("bench", {}) for _ in range(count)]
    gates = [await run.wait_gate() for run in runs]
    ready = time.perf_counter()
    for run, gate in zip(runs, gates, strict=True):
        await run.send(gate.gate, Work())
    while len(begun := list(state.glob("sandboxes/*/work/begun"))) < count:  # noqa: ASYNC110
        await trio.sleep(0.02)
    working, memory = time.perf_counter(), proportional_mib(processes_under(state))
    for file in begun:
        file.with_name("go").touch()
    assert [(await run.wait()).status for run in runs] == ["done"] * count
    assert not processes_under(state)
    return ready - began, working - ready, memory / count


async def main(folder):
    machine, state = workflow(make_origin(folder / "app.git", FILES)), folder / "runs.db.state"
    print(f"{len(FILES)} files, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    async with open_orchestrator({"bench": machine}, store=folder / "runs.db") as jr2:
        cold = await measure(jr2, state, 1)
        alone = [await measure(jr2, state, 1) for _ in range(ALONE)]
        together = await measure(jr2, state, AT_ONCE)
    median = [statistics.median(figures) for figures in zip(*alone, strict=True)]
    for name, figures in (("cold", cold), (f"warm, median of {ALONE}", median), (f"{AT_ONCE} at once", together)):
        print("{:18} ready in {:.2f} s, first command {:.2f} s later, {:.0f} MiB each".format(name, *figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch).resolve())
