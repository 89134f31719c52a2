"""Verdicts as a load reports them, and as a Chart's door does."""

from collections.abc import Iterator

from jr2_trio.analysis.findings import Finding, refuse, warn
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart, GatePolicy, InvokeKind
from jr2_trio.statechart.parties import seat_of

from .search import can_start
from .verdicts import DOOR_WORK, judge, verdicts


def check_rules(chart: Chart) -> Iterator[Finding]:
    for rule in chart.rules:
        if not can_start(chart, rule):
            yield refuse(
                f"require() names {rule.slot}, which nothing here runs. Name a slot that it does.", rule.origin
            )
    for verdict in verdicts(chart) if isinstance(chart.source, Machine) else ():
        rule = verdict.rule
        if verdict.kind == "broken":
            yield refuse(f'this path breaks the rule "{rule}"', rule.origin, verdict.path)
        elif verdict.kind == "too large":
            yield warn(
                f'the rule "{rule}" is NOT proved: the search stopped at its bound, after {verdict.positions:,} '
                f"configurations. Each step still enforces it. For a proof, let {rule.event} lead straight to "
                f"{rule.slot}, or move parallel regions that do not bear on it into a child Machine.",
                rule.origin,
            )
        elif verdict.kind == "never starts" and can_start(chart, rule):
            yield warn(
                f'the rule "{rule}" holds only because {rule.slot} can never start. Check that a Gate accepts '
                f"{rule.event} where the route for it is written.",
                rule.origin,
            )


def assurances(chart: Chart) -> Iterator[str]:
    """What has been proved of a Workflow that loaded."""
    for member in chart.family():
        if isinstance(member.source, OpenBody):
            yield from (f"the door of {member.id} proves of each Chart: {rule}" for rule in member.rules)
            continue
        for verdict in verdicts(member):
            if verdict.kind == "proved":
                how = f"over {verdict.positions:,} configurations" if verdict.positions else "from its routes"
                yield f"proved of {member.id}, {how}: {verdict.rule}"
                yield from (f"  {line}" for line in _who_delivers(member, verdict.rule.event))


def _who_delivers(chart: Chart, event: str) -> Iterator[str]:
    """If any Gate that takes the event is narrowed, who may answer each: a rule is as strict as the widest."""
    gates = [
        invoke
        for member in chart.family()
        for invoke in member.invokes()
        if invoke.kind is InvokeKind.GATE and event in (invoke.accepts or seat_of(member, invoke).names)
    ]
    if any(invoke.policy.is_narrow for invoke in gates):
        for invoke in gates:
            yield f"the Gate of {invoke.state.id} takes {event} from {invoke.policy.who}"
        for member in chart.family():
            if isinstance(member.source, OpenBody):
                yield f"a Chart in {member.id} may have Gates of its own, which take it from {GatePolicy().who}"


def door_faults(chart: Chart) -> Iterator[str]:
    """A Chart is admitted only with a proof."""
    for rule in chart.rules:
        verdict = judge(chart, rule, DOOR_WORK // len(chart.rules))
        if verdict.kind == "broken":
            yield f'(chart): this path breaks the rule "{rule}": {"; ".join(verdict.path[:-1])}. {verdict.path[-1]}'
        elif verdict.kind == "too large":
            yield f'(chart): has too many paths to prove the rule "{rule}". Use fewer parallel regions and histories'
