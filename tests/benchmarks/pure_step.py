"""The pure step, on one core.

Each event goes through `sim.send` into a nested and parallel Machine. It passes a guard, updates the context,
which is saved as JSON and checked, and moves both regions.
"""

from pydantic import BaseModel

from jr2_trio import Event, Machine
from jr2_trio.testing import simulate

from . import trials


class Tally(BaseModel):
    total: int = 0
    label: str = "benchmark"


class Tick(Event):
    by: int = 1


def add(tally, tick):
    tally.total += tick.by


def build():
    machine = Machine("benchmark", context=Tally)
    both = machine.state("outer").parallel("both")
    for region, counts in ((both.state("left"), add), (both.state("right"), ())):
        low, high = region.state("low"), region.state("high")
        low.on(Tick, to=high, when=lambda tally, tick: tick.by > 0, do=counts)
        high.on(Tick, to=low, do=counts)
    return machine


def pure_step(trial):
    sim = simulate(build())

    def work(events):
        before = sim.context.total
        for _ in range(events):
            sim.send(Tick())
        assert sim.context.total == before + events
        assert sim.value["outer"]["both"]["right"] == ("high" if sim.context.total % 2 else "low")

    return trials.rate(trial, work)


if __name__ == "__main__":
    trials.run(globals())
