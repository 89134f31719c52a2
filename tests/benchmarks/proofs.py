"""Seconds of CPU that the search takes: `python -m tests.benchmarks.proofs`."""

import gc
import time
from itertools import pairwise

from jr2_trio.analysis.checks import check_chart
from jr2_trio.analysis.proofs.checks import door_faults
from jr2_trio.analysis.proofs.verdicts import verdicts
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.charts.door import readmit
from tests.analysis.proofs.machines import Release, Skip, publish
from tests.analysis.proofs.test_open_bodies import PAUSE, ruled_body
from tests.charts.lending import alarm


def indirect():
    """A second state runs the slot, so that only the search can give a proof."""
    release = Release()
    release.machine.state("spare").invoke(publish)
    return release


def with_row(length):
    release = indirect()
    row = [release.machine.state(f"s{n}") for n in range(length)]
    release.coding.on(Skip, to=row[0])
    for state, following in pairwise([*row, release.review]):
        state.after(1, to=following)
    return release


def with_regions(count):
    release = indirect()
    checks = release.machine.parallel("checks")
    release.coding.on(Skip, to=checks)
    checks.on_done(to=release.review)
    for n in range(count):
        region = checks.state(f"r{n}")
        for state, following in pairwise([region.state("a"), region.state("b"), region.final("c")]):
            state.after(1, to=following)
    return release


def crowded_chart(count, region):
    crowd = {"type": "parallel", "states": {f"r{n}": region for n in range(count)}, "after": {"9000": "look"}}
    return readmit(alarm({"initial": "crowd", "states.crowd": crowd, **PAUSE}), ruled_body())


def timed(function, chart):
    gc.collect()
    began = time.process_time()
    return function(chart), f"{time.process_time() - began:.3f} s"


def main():
    shapes = {"4 states": Release, "2,000 states": lambda: with_row(2000)}
    shapes |= {f"{count} regions": lambda count=count: with_regions(count) for count in (4, 8, 9, 120)}
    for name, shape in shapes.items():
        _, checking = timed(check_chart, compiled(shape().machine))
        [verdict], proving = timed(verdicts, compiled(shape().ruled()))
        print(f"{name}: all checks, with no rule, {checking}; {verdict.kind} at {verdict.positions}, {proving}")
    guarded = {"always": {"target": "b", "guard": {"type": "at_least", "params": {"value": 1}}}}
    for kind, first in (("timed", {"after": {"1000": "b"}}), ("guarded", guarded)):
        region = {"initial": "a", "states": {"a": first, "b": {"after": {"1000": "a"}}}}
        for count in (6, 8, 12, 20, 60):
            faults, seconds = timed(lambda chart: list(door_faults(chart)), crowded_chart(count, region))
            print(f"a Chart of {count} {kind} regions: {'refused' if faults else 'admitted'}, {seconds}")


if __name__ == "__main__":
    main()
