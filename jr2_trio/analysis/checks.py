"""The load checks: what is refused, and what is only warned of, in a Machine that compiled."""

from collections.abc import Iterator
from dataclasses import dataclass

from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart

from .agent_checks import check_agents
from .findings import Finding
from .open_parts import check_open_parts
from .pick_checks import check_pick_fields
from .proofs.checks import check_rules
from .proofs.senders import may_send
from .proofs.warnings import check_paths
from .route_checks import check_routes, check_workspace_body
from .seat_checks import check_seats


@dataclass(frozen=True, slots=True)
class Findings:
    """One line for each finding, ending in the author's file and line. A broken rule has its path below that."""

    refusals: list[str]
    warnings: list[str]


def check_chart(chart: Chart) -> Findings:
    """Check a Workflow's chart and all those below it."""
    found = [(member, finding) for member in chart.family() for finding in own_findings(member)]
    found += [(body, finding) for body in _workspace_bodies(chart) for finding in check_workspace_body(body)]
    found += [(chart, finding) for finding in check_open_parts(chart)]
    found += [(member, finding) for member in chart.family() for finding in check_rules(member)]
    found += _path_warnings(chart)
    lines = {_text(member, finding): finding.refuses for member, finding in found}
    return Findings(
        refusals=[line for line, refuses in lines.items() if refuses],
        warnings=[line for line, refuses in lines.items() if not refuses],
    )


def own_findings(chart: Chart) -> list[Finding]:
    """What can be told of one Machine, wherever it is used."""
    found: list[Finding] | None = chart.cache.get(own_findings)
    if found is None:
        found = chart.cache[own_findings] = []
        if not isinstance(chart.source, OpenBody):  # that chart only lists what is lent
            found += [*check_routes(chart), *check_agents(chart), *check_seats(chart)]
        if isinstance(chart.source, Machine):
            found += check_pick_fields(chart)
    return found


def _text(chart: Chart, finding: Finding) -> str:
    line = f"{chart.id}: {finding.problem}" + (f" ({finding.origin})" if finding.origin else "")
    return "\n  ".join([line, *finding.details])


def _path_warnings(chart: Chart) -> list[tuple[Chart, Finding]]:
    found: list[tuple[Chart, Finding]] | None = chart.cache.get(_path_warnings)
    if found is None:
        machines = [member for member in chart.family() if isinstance(member.source, Machine)]
        budgeted = {below for member in machines if member.source.budget_usd for below in member.family()}
        has_senders = any(map(may_send, chart.family()))
        found = chart.cache[_path_warnings] = [
            (member, finding)
            for member in machines
            for finding in check_paths(member, has_budget=member in budgeted, has_senders=has_senders)
        ]
    return found


def _workspace_bodies(chart: Chart) -> Iterator[Chart]:
    for member in chart.family():
        if any(getattr(invoke.slot, "kind", None) == "workspace" for invoke in member.invokes()):
            for invoke in member.invokes():
                if isinstance(invoke.slot, Machine) and invoke.machine is not None:
                    yield invoke.machine
