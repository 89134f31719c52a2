"""transitions, on the chart of `pure_step.py`."""

from transitions.extensions import HierarchicalMachine

from tests.benchmarks import trials


class Tally:
    total = 0

    def is_positive(self, by):
        return by > 0

    def add(self, by):
        self.total += by


def region(name, **action):
    up = {"trigger": "tick", "source": "low", "dest": "high", "conditions": "is_positive", **action}
    down = {"trigger": "tick", "source": "high", "dest": "low", **action}
    return {"name": name, "initial": "low", "children": ["low", "high"], "transitions": [up, down]}


def pure_step(trial):
    tally = Tally()
    both = {"name": "both", "parallel": [region("left", after="add"), region("right")]}
    outer = {"name": "outer", "initial": "both", "children": [both]}
    HierarchicalMachine(tally, states=[outer], initial="outer", auto_transitions=False)

    def work(events):
        before = tally.total
        for _ in range(events):
            tally.tick(1)
        assert tally.total == before + events
        assert f"outer_both_right_{'high' if tally.total % 2 else 'low'}" in tally.state

    return trials.rate(trial, work)


if __name__ == "__main__":
    trials.run(globals())
