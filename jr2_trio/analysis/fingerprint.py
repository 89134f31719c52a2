"""The digest of a Machine's shape, which says whether a saved run was written under this Machine.

Guards, actions, prompts, descriptions, schemas and durations stay out, so tuning one strands no run. Digests
are stored, so a change to what goes in is a change of format.
"""

import hashlib
import json
from collections.abc import Iterable

from jr2_trio.statechart.chart import Chart, Invoke, Node, Rule, Transition

from .triggers import triggers


def fingerprint(chart: Chart) -> str:
    """12 hex digits."""
    digest: str | None = chart.cache.get(fingerprint)
    if digest is None:
        shape = json.dumps(_machine(chart, ()), separators=(",", ":"))
        digest = chart.cache[fingerprint] = hashlib.sha256(shape.encode()).hexdigest()[:12]
    return digest


def _machine(chart: Chart, above: tuple[Chart, ...]) -> object:
    if chart in above:
        return above.index(chart)
    above = (*above, chart)
    transitions = sorted((t.source.id, trigger.event, _targets(t)) for trigger, t in triggers(chart))
    rules = _rules(chart.rules)
    return chart.id, _state(chart.root, above), [_invoke(i, above) for i in chart.spawns], transitions, *rules


def _state(state: Node, above: tuple[Chart, ...]) -> object:
    return (
        state.key,
        state.kind,
        state.initial and state.initial.key,
        [_invoke(invoke, above) for invoke in state.invokes],
        [_state(child, above) for child in state.children],
    )


def _invoke(invoke: Invoke, above: tuple[Chart, ...]) -> object:
    # What an Open body lends is no part of the shape: its saved Chart is admitted again at restore.
    child = invoke.machine if getattr(invoke.slot, "kind", None) != "body" else None
    return invoke.id, invoke.src, child and _machine(child, above), *_rules(getattr(invoke.slot, "rules", ()))


def _rules(rules: Iterable[Rule]) -> list[tuple[str, str]]:
    """A saved approval can be trusted only if its rule has watched every step since."""
    return sorted((rule.slot, rule.event) for rule in rules)


def _targets(transition: Transition) -> list[str]:
    return [target.id for target in transition.targets]
