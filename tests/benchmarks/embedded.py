"""jr2 in a program of its own, through `open_orchestrator`."""

import trio
from pydantic import BaseModel

from jr2_trio import Machine, effect, open_orchestrator

from . import approval, trials


class Count(BaseModel):
    steps: int
    done: int = 0


@effect
async def add_one(done: int) -> int:
    return done + 1


def keep(count, done):
    count.done = done


def counter(step=add_one):
    machine = Machine("counter", context=Count, input=Count)
    adding, end = machine.state("adding"), machine.final("end", output=lambda count: count.done)
    call = adding.invoke(step, input=lambda count: count.done)
    call.on_ok(to=adding, when=lambda count, done: done < count.steps, do=keep, reenter=True)
    call.on_ok(to=end, do=keep)
    call.on_outcome(to=machine.failure("broken", reason="a step failed"))
    return machine


async def count(jr2, runs, steps):
    async def one():
        run = await jr2.start("counter", {"steps": steps})
        assert (await run.wait()).output == steps

    async with trio.open_nursery() as nursery:
        for _ in range(runs):
            nursery.start_soon(one)


def beside(trial, measure):
    """Run `measure(call)` in a thread, where `call(function, *arguments)` awaits `function(jr2, *arguments)`."""

    async def main():
        workflows = {"counter": counter(), "approval": approval.machine}
        async with open_orchestrator(workflows, store=trial.path("runs.db")) as jr2:
            return await trio.to_thread.run_sync(measure, lambda work, *more: trio.from_thread.run(work, jr2, *more))

    return trio.run(main)


def one_run(trial):
    return beside(trial, lambda call: trials.rate(trial, lambda steps: call(count, 1, steps)))


def many_runs(trial):
    steps = trials.STEPS_OF_EACH
    return beside(trial, lambda call: trials.rate(trial, lambda runs: call(count, runs, steps), each=steps))


def parked(trial):
    async def park(jr2, runs):
        async def one():
            ids.append((await jr2.start("approval")).id)

        ids = []
        async with trio.open_nursery() as nursery:
            for _ in range(runs):
                nursery.start_soon(one)
        assert (await jr2.run(ids[-1]).status()).gates
        return ids

    # Ended from inside, since closing would take a while to stop that many runs.
    beside(trial, lambda call: trial.end(trials.parking(trial, lambda runs: call(park, runs))))


if __name__ == "__main__":
    trials.run(globals())
