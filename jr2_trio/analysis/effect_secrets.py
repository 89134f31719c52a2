"""Which process needs which secret. That is read off the slots, never declared."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jr2_harness.protocol.effector_settings import origin_of
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.effects.command import Command
from jr2_trio.authoring.effects.dispatch import Dispatch
from jr2_trio.authoring.effects.function import Function
from jr2_trio.authoring.effects.http import Http
from jr2_trio.authoring.effects.slot import Effect
from jr2_trio.authoring.slots import OPEN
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
    return _needs([slot for slot in effects_of(charts) if _is_for_instance(slot)])


def sandbox_effector_needs(body: Chart) -> EffectorNeeds:
    """For the commands with secrets and the file uploads of a Workspace's body. Pushes are apart."""
    return _needs([slot for slot in effects_of([body]) if _is_for_sandbox(slot)])


def function_secrets(charts: Iterable[Chart]) -> tuple[str, ...]:
    """The secrets that the Orchestrator itself must have, since an `@effect` lists them."""
    return _secrets(slot for slot in effects_of(charts) if isinstance(slot, Function))


def secret_refusals(charts: Iterable[Chart], config: Config) -> list[str]:
    """A line for each secret that an Effect names and the Config does not list."""
    return [
        f'{slot.name}: the Config lists no secret {name}. Add Secret(name="{name}") to its secrets. ({slot.origin})'
        for slot in effects_of(charts)
        for name in slot.secrets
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


def _is_for_instance(slot: object) -> bool:
    return (isinstance(slot, Http) and slot.body is None) or (isinstance(slot, Dispatch) and slot.target is not None)


def _is_for_sandbox(slot: object) -> bool:
    return (isinstance(slot, Http) and slot.body is not None) or (isinstance(slot, Command) and bool(slot.env))


def _secrets(slots: Iterable[Effect[Any, Any]]) -> tuple[str, ...]:
    return tuple(sorted({name for slot in slots for name in slot.secrets}))


def _origin(slot: object) -> str | None:
    if isinstance(slot, Http) and slot.url is not OPEN:
        return origin_of(slot.url)
    if isinstance(slot, Dispatch) and isinstance(slot.target, dict):
        return origin_of(slot.target["url"])
    return None


def _needs(slots: list[Effect[Any, Any]]) -> EffectorNeeds:
    origins = sorted({origin for slot in slots if (origin := _origin(slot))})
    return EffectorNeeds(
        slots=tuple(slot.name for slot in slots),
        secrets=_secrets(slots),
        origins={origin: _secrets(slot for slot in slots if _origin(slot) == origin) for origin in origins},
    )
