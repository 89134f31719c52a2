"""Which process needs which secret. That is read off the slots, never declared."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.effects.slot import Effect
from jr2_trio.statechart.chart import Chart


@dataclass(frozen=True, slots=True)
class EffectorNeeds:
    """What one Effector must hold. `origins` is for its settings. It is false if no Effect runs there."""

    slots: tuple[str, ...]
    secrets: tuple[str, ...]
    origins: dict[str, tuple[str, ...]]

    def __bool__(self) -> bool:
        return bool(self.slots)


def effects_of(charts: Iterable[Chart]) -> list[Effect[Any, Any]]:
    """Every Effect slot that these charts and those below them can run, Agents' tools too, each once."""
    return list(dict.fromkeys(slot for slot in _slots(charts) if isinstance(slot, Effect)))


def instance_effector_needs(charts: Iterable[Chart]) -> EffectorNeeds:
    return _effector_needs(charts, workspace=False)


def sandbox_effector_needs(body: Chart) -> EffectorNeeds:
    """For the Effector of the Workspace that has this body. The credentials for its pushes are apart."""
    return _effector_needs([body], workspace=True)


def function_secrets(charts: Iterable[Chart]) -> tuple[str, ...]:
    """The secrets that the Orchestrator itself must have, such as those that an `@effect` lists."""
    return _secrets(slot for slot in effects_of(charts) if slot.needs.program == "Orchestrator")


def secret_refusals(charts: Iterable[Chart], config: Config) -> list[str]:
    """A line for each secret that an Effect names and the Config does not list."""
    return [
        f'{slot.name}: the Config lists no secret {name}. Add Secret(name="{name}") to its secrets. ({slot.origin})'
        for slot in effects_of(charts)
        for name in slot.needs.secrets
        if config.secret(name) is None
    ]


def secret_warnings(charts: Iterable[Chart], config: Config) -> list[str]:
    """A line for each secret that is of no use, given all of an Instance's Workflows."""
    named = _secrets(effects_of(charts))
    return [
        f"No Effect names the secret {entry.name}, and it has no hosts. Use it or take it out of the Config."
        for entry in config.secrets
        if entry.name not in named and not entry.hosts
    ]


def _slots(charts: Iterable[Chart]) -> Iterator[object]:
    for root in charts:
        for chart in root.family():
            for invoke in chart.invokes():
                yield invoke.slot
                yield from getattr(invoke.slot, "tools", ())


def _secrets(slots: Iterable[Effect[Any, Any]]) -> tuple[str, ...]:
    return tuple(sorted({name for slot in slots for name in slot.needs.secrets}))


def _effector_needs(charts: Iterable[Chart], *, workspace: bool) -> EffectorNeeds:
    slots = [s for s in effects_of(charts) if s.needs.program == "Effector" and s.needs.workspace == workspace]
    origins = sorted({slot.needs.origin for slot in slots if slot.needs.origin})
    return EffectorNeeds(
        slots=tuple(slot.name for slot in slots),
        secrets=_secrets(slots),
        origins={origin: _secrets(slot for slot in slots if slot.needs.origin == origin) for origin in origins},
    )
