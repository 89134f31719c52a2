"""sismic, on the chart of `pure_step.py`."""

from sismic.interpreter import Interpreter
from sismic.io import import_from_yaml

from tests.benchmarks import trials

CHART = """
statechart:
  name: benchmark
  preamble: total = 0
  root state:
    name: outer
    initial: both
    states:
    - name: both
      parallel states:
      - name: left
        initial: left_low
        states:
        - name: left_low
          transitions: [{event: tick, target: left_high, guard: event.by > 0, action: total += event.by}]
        - name: left_high
          transitions: [{event: tick, target: left_low, action: total += event.by}]
      - name: right
        initial: right_low
        states:
        - name: right_low
          transitions: [{event: tick, target: right_high, guard: event.by > 0}]
        - name: right_high
          transitions: [{event: tick, target: right_low}]
"""


def pure_step(trial):
    interpreter = Interpreter(import_from_yaml(CHART), ignore_contract=True)
    interpreter.execute_once()

    def work(events):
        before = interpreter.context["total"]
        for _ in range(events):
            interpreter.queue("tick", by=1).execute_once()
        total = interpreter.context["total"]
        assert total == before + events
        assert ("right_high" if total % 2 else "right_low") in interpreter.configuration

    return trials.rate(trial, work)


if __name__ == "__main__":
    trials.run(globals())
