"""Where the Orchestrator gets its Workflows and its Config."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from jr2_trio.analysis.fingerprint import fingerprint
from jr2_trio.authoring.machines.door import root_input
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.errors import DriftError

from .core.state import Code

if TYPE_CHECKING:
    from jr2_trio.authoring.config import Config

Door = Callable[[Mapping[str, Any], str], Mapping[str, Any]]
"""From a caller's input and the run's instance id, the root Machine's input. Raises a `RequestError`."""

FINGERPRINT_ALGORITHM = 1


@dataclass(frozen=True)
class Workflow:
    name: str
    chart: Chart
    door: Door
    input_schema: Callable[[], dict[str, Any] | None]
    assembly: str | None = None

    @cached_property
    def code(self) -> Code:
        return Code(self.chart, self.assembly, f"{FINGERPRINT_ALGORITHM}:{fingerprint(self.chart)}")


def workflow_of(name: str, chart: Chart, assembly: str | None = None) -> Workflow:
    """A Workflow whose door is its Machine's input model."""
    model: type[BaseModel] | None = chart.source.input_model
    return Workflow(
        name, chart, partial(root_input, chart.source), model.model_json_schema if model else lambda: None, assembly
    )


class Catalog(Protocol):
    def config(self) -> Config: ...

    def current(self) -> Mapping[str, Workflow] | None:
        """What a run can start. None until there is an Assembly, and until then no run is restored."""

    def to_start(self, name: str) -> Workflow | None:
        """That one of `current`. Raises `Conflict` for a named Chart that cannot run now."""

    def held(self, assembly: str | None, name: str) -> Workflow:
        """The code that a stored run started under. `DriftError` drifts the run; any other leaves it live."""


@dataclass(frozen=True)
class FixedCatalog:
    """The Workflows of a program that embeds jr2."""

    workflows: Mapping[str, Workflow]
    config: Callable[[], Config]

    def current(self) -> Mapping[str, Workflow]:
        return self.workflows

    def to_start(self, name: str) -> Workflow | None:
        return self.workflows.get(name)

    def held(self, assembly: str | None, name: str) -> Workflow:
        if name not in self.workflows:
            raise DriftError(f'there is no Workflow "{name}". Register it again.')
        return self.workflows[name]
