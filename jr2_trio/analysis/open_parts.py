"""Open parts that nobody has bound, each with the `customize` call that binds it."""

from collections.abc import Iterator

from jr2_trio.authoring.ask import Ask
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.slots import Slot
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart

from .findings import Finding, refuse

_EXAMPLES = {
    "model": '"<provider>/<id>"',
    "argv": '["<program>", "<argument>"]',
    "url": '"https://<host>/<path>"',
    "secret": '"<NAME>"',
}


def check_open_parts(chart: Chart) -> Iterator[Finding]:
    for actors, slot in _slots(chart, (), ()):
        for part in slot.open_parts():
            yield refuse(
                f"{_what(slot, part)} is Open. Bind it: machine = {_call(actors, slot, part)}",
                slot.origin,
            )


def _slots(chart: Chart, actors: tuple[str, ...], above: tuple[Chart, ...]) -> Iterator[tuple[tuple[str, ...], Slot]]:
    """Each slot, with the keys of `actors=` that lead to it. A wrapper, an Open body or an Ask needs no key."""
    wrapper = chart.source.wrapper if isinstance(chart.source, Machine) else None
    for invoke in {invoke.src: invoke for invoke in chart.invokes()}.values():
        if isinstance(invoke.slot, Slot):
            yield actors, invoke.slot
        if invoke.machine is not None and invoke.machine not in (*above, chart):
            is_seen_through = wrapper is not None or isinstance(invoke.slot, OpenBody | Ask)
            keys = actors if is_seen_through else (*actors, invoke.src)
            yield from _slots(invoke.machine, keys, (*above, chart))


def _what(slot: Slot, part: str) -> str:
    if slot.kind != "workspace":
        return f"the {part} of {slot.name}"
    return "the Repo map" if part == "repos" else f"the Repo Slot {part.partition('.')[2]}"


def _call(actors: tuple[str, ...], slot: Slot, part: str) -> str:
    if slot.kind == "workspace":
        key, value = "repos", f'{{"{part.partition(".")[2] or "<slot>"}": "<url>"}}'
    else:
        key = "agents" if slot.kind == "agent" else "effects"
        value = f'{{"{slot.name}": {{"{part}": {_EXAMPLES.get(part, "...")}}}}}'
    for actor in reversed(actors):
        key, value = "actors", f'{{"{actor}": {{"{key}": {value}}}}}'
    return f"customize(machine, {key}={value})"
