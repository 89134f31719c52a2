"""A Chart wrapper: a Workflow whose Machine has an Open body, seen from outside."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import Chart, Invoke
from jr2_trio.statechart.signals import Path

from .binding import BodyBinder, binder_of, body_invokes, chart_fields, chart_name
from .door import ChartRefusal
from .text import parse

CHART_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")
CHART_NAME_RULE = "a Chart's name is 1 to 63 lower-case letters, digits and hyphens, and starts with no hyphen"
CHART_SUFFIX = ".chart.json"


@dataclass(frozen=True, slots=True)
class Wrapper:
    binders: tuple[BodyBinder, ...]
    """One for each of its Open bodies."""
    fields: tuple[str, ...]
    """The fields of its input that take a Chart."""

    @staticmethod
    def of(chart: Chart) -> "Wrapper | None":
        binders = tuple({invoke.slot: binder_of(invoke) for _, invoke in own_bodies(chart)}.values())
        if not binders:
            return None
        model = chart.source.input_model
        return Wrapper(binders, tuple(chart_fields(model.model_json_schema())) if model else ())

    @property
    def bodies(self) -> list[OpenBody]:
        return [binder.body for binder in self.binders]

    def admit(self, text: object) -> None:
        """Raise `ChartRefusal` unless one of the bodies admits the text."""
        report = []
        for binder in self.binders:
            try:
                binder.admit(text)
            except ChartRefusal as refusal:
                prefix = f'body "{binder.body.name}": ' if len(self.binders) > 1 else ""
                report += [prefix + line for line in refusal.report]
            else:
                return
        raise ChartRefusal(*report)

    def admit_input(self, input: Mapping[str, Any]) -> None:
        """Refuse a one-shot Chart before its run exists. A name is looked up when the body starts."""
        for field in self.fields:
            if isinstance(text := input.get(field), dict) and chart_name(text) is None:
                self.admit(text)


def own_bodies(chart: Chart, above: Path = ()) -> list[tuple[Path, Invoke]]:
    """The Open bodies of this Machine and their actor paths, looking through `workspace()` and `pool()`."""
    found = [((*above, invoke.id), invoke) for invoke in body_invokes(chart)]
    if getattr(chart.source, "wrapper", None) is not None:
        for invoke in chart.invokes():
            found += own_bodies(invoke.machine, (*above, invoke.id)) if invoke.machine is not None else []
    return found


def lend_named_charts(workflow: str, chart: Chart, text_of: Callable[[str], Any]) -> None:
    """Let this Workflow's Open bodies take `{"name": ...}`. For its own, `<name>` stands for `<workflow>/<name>`."""
    for member in chart.family():
        for invoke in body_invokes(member):
            binder_of(invoke).text_of = text_of
    for _, invoke in own_bodies(chart):
        binder_of(invoke).wrapper = workflow


def read_chart(source: bytes) -> Any:
    """Raises `ChartRefusal` if the bytes are not JSON."""
    try:
        return parse(source)
    except ValueError as error:
        raise ChartRefusal(str(error)) from None
