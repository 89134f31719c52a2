"""The door: the one way from untrusted text to a chart that can run.

Each stage may assume all that the earlier ones checked, so a stage that finds faults is the last. The work is
bounded by the limits on the text, and a report is cut at `_MOST_FAULTS` lines.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from jr2_trio.analysis.agent_checks import check_agents
from jr2_trio.analysis.proofs.checks import door_faults
from jr2_trio.analysis.route_checks import check_routes
from jr2_trio.analysis.seat_checks import check_seats
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart
from jr2_trio.statechart.parties import PARTIES
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Unprocessable

from .compile import compile_chart
from .dataflow import dataflow_faults
from .grammar import grammar_faults
from .lent import lent_slots
from .names import agent_faults, event_faults, input_faults, name_faults
from .outline import Outline
from .structure import structure_faults
from .text import ReportLine, Where, canonical, compact, raw_faults

_MOST_FAULTS = 100


class ChartRefusal(Unprocessable):
    """The door does not admit a Chart. `report` has one line for each fault."""

    def __init__(self, *report: str) -> None:
        super().__init__("refused", report=list(report))
        self.report = list(report)


def admit(text: Any, body: OpenBody, input_keys: Collection[str] | None = None) -> Chart:
    """Raises `ChartRefusal`. With `input_keys` None, `input.` references may name any key."""
    chart = readmit(text, body, input_keys)
    _stop_at(_trial_faults(chart))
    _stop_at(door_faults(chart))
    return chart


def readmit(text: Any, body: OpenBody, input_keys: Collection[str] | None = None) -> Chart:
    """For a Chart that a run has bound: the door without the load warnings and proofs, which newer code may add to."""
    _stop_at(raw_faults(text))
    _stop_at(_size_faults(text, body))
    _stop_at(grammar_faults(text))
    outline = Outline(text, lent_slots(body))
    _stop_at(_count_faults(outline))
    _stop_at(
        chain(
            name_faults(outline, body),
            event_faults(outline),
            agent_faults(outline, body),
            structure_faults(outline),
            dataflow_faults(outline, input_keys),
            input_faults(outline, body),
        )
    )
    return compile_chart(outline, body)


def source_of(text: Any) -> str:
    """The text as a run saves it. Raises `ChartRefusal` if it cannot be saved."""
    _stop_at(raw_faults(text))
    return compact(text)


def _stop_at(faults: Iterable[object]) -> None:
    lines = [str(fault) for fault in islice(faults, _MOST_FAULTS + 1)]
    if len(lines) > _MOST_FAULTS:
        lines[-1] = f"(chart): has more faults than these {_MOST_FAULTS}"
    if lines:
        raise ChartRefusal(*dict.fromkeys(lines))


def _size_faults(text: object, body: OpenBody) -> Iterator[ReportLine]:
    if (size := len(canonical(text).encode())) > body.ceilings.size:
        yield ReportLine((), f"is {size} bytes; the size ceiling is {body.ceilings.size}")
    states = list(_states((), text))
    if len(states) > limits.CHART_STATES:
        yield ReportLine((), f"has {len(states)} states; the most is {limits.CHART_STATES}")
    if too_deep := [where for where in states if len(where) > 2 * limits.CHART_LEVELS]:
        yield ReportLine(too_deep[0], f"states nest at most {limits.CHART_LEVELS} levels deep")


def _states(where: Where, state: object) -> Iterator[Where]:
    if isinstance(state, dict) and isinstance(state.get("states"), dict):
        for key, child in state["states"].items():
            yield (*where, "states", key)
            yield from _states((*where, "states", key), child)


def _count_faults(outline: Outline) -> Iterator[ReportLine]:
    parties = Counter(call.state for call in outline.calls if call.lent and call.lent.kind in PARTIES)
    for what, count, most in (
        ("transitions", sum(len(edge.targets()) or 1 for edge in outline.edges), limits.CHART_TRANSITIONS),
        ("events", len(outline.text.get("events", ())), limits.CHART_EVENTS),
        ("invokes", len(outline.calls), limits.CHART_INVOKES),
        ("Gates and Turns", parties.total(), limits.CHART_PARTIES),
    ):
        if count > most:
            yield ReportLine((), f"has {count} {what}; the most is {most}")
    for state, count in parties.items():
        if count > limits.STATE_PARTIES:
            yield ReportLine(state.where, f"has {count} Gates and Turns; the most is {limits.STATE_PARTIES}")


def _trial_faults(chart: Chart) -> Iterator[str]:
    """All that would only be a warning for a Python Machine, since nobody is there to read a Chart's."""
    for finding in chain(check_routes(chart), check_agents(chart), check_seats(chart)):
        problem, _, remedy = finding.problem.partition(". ")
        is_for_python = "=" in remedy
        yield f"{finding.origin}: {problem if is_for_python else finding.problem}"
