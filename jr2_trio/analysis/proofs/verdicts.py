"""What the search says of each rule of a Machine."""

from dataclasses import dataclass
from typing import Literal

from jr2_trio.statechart.chart import Chart, Rule

from .direct import is_direct
from .moves import BudgetSpent, open_mover
from .paths import told
from .search import Search, can_start

MACHINE_WORK = 5_000_000
"""For each rule of a Python Machine."""
DOOR_WORK = 250_000
"""For all the rules of one Chart together, since the door is passed within a step."""


@dataclass(frozen=True, slots=True)
class Verdict:
    rule: Rule
    kind: Literal["proved", "never starts", "broken", "too large"]
    positions: int = 0
    """How many the search covered; 0 if the verdict needed no search."""
    path: tuple[str, ...] = ()
    """The lines of the shortest path that breaks the rule."""


def verdicts(chart: Chart) -> list[Verdict]:
    """For a Python Machine, whose Open bodies have been attached."""
    found: list[Verdict] | None = chart.cache.get(verdicts)
    if found is None:
        found = chart.cache[verdicts] = [judge(chart, rule, MACHINE_WORK) for rule in chart.rules]
    return found


def judge(chart: Chart, rule: Rule, work: int) -> Verdict:
    if not can_start(chart, rule):
        return Verdict(rule, "never starts")
    # With a direct proof in hand, a short search is still worth making: it may show that the slot never starts.
    has_proof = is_direct(chart, rule)
    with open_mover(work // 50 if has_proof else work) as mover:
        search = Search(chart, rule, mover)
        try:
            breach = search.run()
        except BudgetSpent:
            return Verdict(rule, "proved") if has_proof else Verdict(rule, "too large", search.positions)
    if breach is not None:
        return Verdict(rule, "broken", search.positions, tuple(told(chart, rule, breach)))
    return Verdict(rule, "proved" if search.slot_starts else "never starts", search.positions)
