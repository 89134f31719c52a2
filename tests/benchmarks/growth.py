"""What jr2 costs at a usual size and at ten times that."""

import statistics
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import trio

from jr2_trio import Event, Machine, effect, open_orchestrator, spawn

from . import approval, embedded, trials

_SAMPLES = 200


async def cpu_of(work, samples=_SAMPLES):
    """The mean CPU time of `work(number)`, the store's threads included."""
    began = time.process_time()
    for number in range(samples):
        await work(number)
    return (time.process_time() - began) / samples


def at_both_sizes(trial, measure):
    usual, large = (trio.run(measure, size, trial.path(f"{size}.db")) for size in (trial.size // 10, trial.size))
    return trials.both_sizes(usual, large)


def long_run(trial):
    tenth, marks = trial.size // 10, []

    @effect
    async def add_one(done: int) -> int:
        if done % tenth == 0:
            marks.append(time.process_time())
        return done + 1

    async def main():
        async with open_orchestrator({"counter": embedded.counter(add_one)}, store=trial.path("runs.db")) as jr2:
            await embedded.count(jr2, 1, trial.size + 1)

    trio.run(main)
    costs = [(later - earlier) / tenth for earlier, later in pairwise(marks)]
    return trials.both_sizes({"step": costs[0]}, {"step": costs[-1]})


def context(trial):
    async def measure(size, store):
        async with open_orchestrator({"approval": approval.machine}, store=store) as jr2:
            run = await jr2.start("approval", {"notes": [f"{number:097}" for number in range(size // 100)]})
            step = await cpu_of(lambda _: run.send("waiting", approval.Remind()), 50)
            assert (await run.status()).context["reminders"] == 50
        return {"step": step}

    return at_both_sizes(trial, measure)


def parent_of(child, count, input=None):
    def spawn_all(_):
        for number in range(count):
            spawn(child, id=f"c{number}", input=input)

    machine = Machine("parent")
    machine.spawns(child)
    machine.state("minding").on_entry(spawn_all)
    return machine


def children(trial):
    async def measure(size, store):
        async def step(number):
            await run.send(f"c{number % size}.waiting", approval.Remind())

        async def read(task_status):
            async with run.watch() as frames:
                await anext(frames)
                task_status.started()
                async for frame in frames:
                    seen.append(len(frame.data["children"]))

        async with open_orchestrator({"parent": parent_of(approval.machine, size)}, store=store) as jr2:
            run, seen = await jr2.start("parent"), []
            await step(0)
            alone = await cpu_of(step, 1000)
            async with trio.open_nursery() as nursery:
                await nursery.start(read)
                watched = await cpu_of(step, 1000)
                await run.cancel()
        assert size in seen
        return {"step": alone, "watched": watched}

    return at_both_sizes(trial, measure)


class Next(Event): ...


def chart(trial):
    async def measure(size, store):
        began = time.process_time()
        machine = Machine("ring")
        states = [machine.state(f"s{number}") for number in range(size)]
        for state, following in pairwise([*states, states[0]]):
            state.gate()
            state.on(Next, to=following)
        async with open_orchestrator({"ring": machine}, store=store) as jr2:
            load = time.process_time() - began
            run = await jr2.start("ring")
            step = await cpu_of(lambda number: run.send(f"s{number}", Next()), size)
            assert (await run.status()).value == "s0"
        return {"load": load, "step": step}

    trio.run(measure, 2, trial.path("warm.db"))
    return at_both_sizes(trial, measure)


async def approve_one(jr2):
    run = await jr2.start("approval")
    await run.send("waiting", approval.Approve())
    assert (await run.wait()).output == "approved"


def ended_runs(trial):
    async def measure(size, store):
        async def lists(_):
            assert len(await jr2.runs(status="done", limit=20)) == 20
            assert not await jr2.runs(workflow="approval")
            assert not await jr2.runs(workflow="approval", status="failed")
            assert not await jr2.runs(status=None, since=datetime.now(UTC) + timedelta(hours=1))

        async with open_orchestrator({"approval": approval.machine}, store=store) as jr2:
            await approve_one(jr2)
        trials.copy_the_run(store, size - 1)
        began = time.process_time()
        async with open_orchestrator({"approval": approval.machine}, store=store) as jr2:
            opening = time.process_time() - began
            return {"open": opening, "run": await cpu_of(lambda _: approve_one(jr2)), "lists": await cpu_of(lists, 10)}

    return at_both_sizes(trial, measure)


def labels(trial):
    """Each run has a ticket of its own, and all have one team."""

    async def measure(size, store):
        def search(expected, **which):
            async def once(_):
                assert len(await jr2.runs(**{"status": None, "limit": 20, **which})) == expected

            return once

        async with open_orchestrator({"approval": approval.machine}, store=store) as jr2:
            run = await jr2.start("approval", labels={"ticket": 0, "team": "web"})
            await run.send("waiting", approval.Approve())
        ticket = "iif(key = 'ticket', n, value)"
        trials.copy_rows(store, "run", size - 1, {"run": "run + n", "id": trials.COPIED_ID, "value": ticket})
        searches = {
            "rare": search(1, labels={"team": "web", "ticket": size // 2}),
            "common": search(20, labels={"team": "web"}),
            "live": search(0, labels={"team": "web"}, status="active"),
        }
        async with open_orchestrator({"approval": approval.machine}, store=store) as jr2:
            return {name: await cpu_of(once) for name, once in searches.items()}

    return at_both_sizes(trial, measure)


def busy_neighbour(trial):
    """The wall time of a whole short run, beside one run whose children all step without a pause."""

    async def measure(size, store):
        workflows = {"approval": approval.machine, "busy": parent_of(embedded.counter(), size, {"steps": 10**9})}
        async with open_orchestrator(workflows, store=store) as jr2:
            busy, waits = await jr2.start("busy"), []
            deadline = time.monotonic() + 3
            while time.monotonic() < deadline or len(waits) < 2:
                began = time.perf_counter()
                await approve_one(jr2)
                waits.append(time.perf_counter() - began)
            assert (await busy.status()).status == "active"
            await busy.cancel()
        return {"median": statistics.median(waits), "worst": max(waits)}

    return at_both_sizes(trial, measure)


if __name__ == "__main__":
    trials.run(globals())
