"""python-statemachine, on the chart of `pure_step.py`."""

from statemachine import State, StateChart

from tests.benchmarks import trials


class Benchmark(StateChart):
    total = 0

    class outer(State.Compound):
        class both(State.Parallel):
            class left(State.Compound):
                left_low, left_high = State(initial=True), State()
                tick = left_low.to(left_high, cond="is_positive", on="add") | left_high.to(left_low, on="add")

            class right(State.Compound):
                right_low, right_high = State(initial=True), State()
                tick = right_low.to(right_high, cond="is_positive") | right_high.to(right_low)

    def is_positive(self, by):
        return by > 0

    def add(self, by):
        self.total += by


def pure_step(trial):
    chart = Benchmark()

    def work(events):
        before = chart.total
        for _ in range(events):
            chart.send("tick", by=1)
        assert chart.total == before + events
        assert ("right_high" if chart.total % 2 else "right_low") in chart.configuration_values

    return trials.rate(trial, work)


if __name__ == "__main__":
    trials.run(globals())
