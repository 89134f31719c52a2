"""What a pool costs as it grows, in the pure step: `python tests/benchmarks/pool_size.py`."""

import resource
import time

from jr2_trio import Event, Machine, Source, effect, pool
from jr2_trio.testing import simulate


class Work(Event): ...


class Finish(Event): ...


worker = Machine("job")
working = worker.state("working")
working.on(Work, to=working)
working.on(Finish, to=worker.final("done", output="finished"))


@effect(idempotent=True)
def next_job() -> dict[str, int] | None: ...


def standing(items):
    sim = simulate(pool(worker, source=Source(next_job, poll_every=1), on_drained="wait"))
    for number in range(items):
        sim.settle(next_job, {"number": number})
        sim.child(str(number)).send(Finish())
        if number + 1 in (1000, items):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            size = len(sim.context.model_dump_json())
            print(f"standing pool, {number + 1:,} items: context {size:,} bytes, peak memory {peak:.1f} MiB")


def listed(items):
    sim = simulate(pool(worker, items=lambda _: [{"number": number} for number in range(items)], cap=10))
    first, began = sim.child("0"), time.process_time()
    for _ in range(1000):
        first.send(Work())
    step, began = (time.process_time() - began) / 1000, time.process_time()
    for number in range(50):
        sim.child(str(number)).send(Finish())
    end = (time.process_time() - began) / 50
    print(f"list of {items:,} items: a worker's step {step * 1e6:.0f} µs, a worker's end {end * 1e3:.2f} ms")


if __name__ == "__main__":
    standing(100_000)
    for items in (100, 1000, 10_000):
        listed(items)
