"""Events a second through the pure step, on one core: `python tests/benchmarks/pure_step.py`.

Each event goes through `sim.send` into a nested and parallel Machine. It passes a guard, updates the context,
which is saved as JSON and checked, and moves both regions.
"""

import time

from pydantic import BaseModel

from jr2_trio import Event, Machine
from jr2_trio.testing import simulate

EVENTS = 20_000
ROUNDS = 7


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


def events_a_second():
    sim = simulate(build())
    began = time.process_time()
    for _ in range(EVENTS):
        sim.send(Tick())
    spent = time.process_time() - began
    assert sim.context.total == EVENTS
    return EVENTS / spent


if __name__ == "__main__":
    rates = sorted(events_a_second() for _ in range(ROUNDS))
    print(f"pure step: median {rates[ROUNDS // 2]:,.0f} events a second of CPU time, best {rates[-1]:,.0f}")
