"""Whether 200 publishes in a row leave anything behind. Each has new code, a Chart file and two finished runs.

python -m tests.benchmarks.publishing
"""

import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path

import trio

from tests.assembly.instances import WRAPPER, chart, finish, order, serving, staged, start, write


def resident_mib():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


async def main(folder):
    root = write(folder / "instance", order("first") | {"workflows/w.py": WRAPPER})
    costs = []
    async with serving(folder / "state", root) as (jr2, publisher):
        for n in range(1, 201):
            tree = staged(root, order(str(n)) | {"workflows/w/a.chart.json": chart(n)})
            began = time.process_time()
            await publisher.publish(tree)
            costs.append(time.process_time() - began)
            await finish(jr2, await start(jr2))
            await finish(jr2, await start(jr2, "w/a"), "yes")
            if n in (10, 50, 100, 150, 200):
                gc.collect()
                objects = len(gc.get_objects())
                print(f"{n:4} publishes: {len(sys.modules)} modules, {objects} objects, {resident_mib():.1f} MiB")
    print(f"median CPU time of a publish: {statistics.median(costs) * 1000:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch))
