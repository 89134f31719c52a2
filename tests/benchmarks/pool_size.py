"""What a pool costs as it grows: `python tests/benchmarks/pool_size.py`."""

import resource
import tempfile
import time

import trio

from jr2_trio import Event, Machine, Source, effect, open_orchestrator, pool
from jr2_trio.testing import simulate


class Work(Event): ...


class Finish(Event): ...


worker = Machine("job")
working = worker.state("working")
working.on(Work, to=working)
working.on(Finish, to=worker.final("done", output="finished"))


instant = Machine("job")
instant.final("done", output="finished")


def tell_peak(where, number, items):
    if number in (1000, items):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"standing pool {where}, {number:,} items: peak memory {peak:.1f} MiB", flush=True)


def standing_simulated(items):
    @effect(idempotent=True)
    def next_job() -> dict[str, int]: ...

    sim = simulate(pool(instant, source=Source(next_job, poll_every=60), on_drained="wait"))
    for number in range(1, items + 1):
        sim.settle(next_job, {"number": number})
        tell_peak("in the step", number, items)
    assert sim.context.started == items


async def standing_for_real(items):
    numbers, drained = iter(range(1, items + 1)), trio.Event()

    @effect(idempotent=True)
    async def next_job() -> dict[str, int] | None:
        number = next(numbers, None)
        tell_peak("in an Orchestrator", number, items)
        return drained.set() if number is None else {"number": number}

    machine = pool(instant, source=Source(next_job, poll_every=60), on_drained="wait")
    with tempfile.TemporaryDirectory() as folder:
        async with open_orchestrator({"pool": machine}, store=f"{folder}/runs.db") as jr2:
            await jr2.start("pool")
            await drained.wait()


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
    # Smallest first, since a peak never comes down.
    standing_simulated(100_000)
    trio.run(standing_for_real, 10_000)
    for items in (100, 1000, 10_000):
        listed(items)
