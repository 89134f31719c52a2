"""The one check behind `jr2 check`, `jr2 up`, a publish and `open_orchestrator`.

The first stage that finds problems raises them all as one `LoadError`.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jr2_trio.analysis.checks import check_chart
from jr2_trio.analysis.effect_secrets import secret_refusals, secret_warnings
from jr2_trio.analysis.providers import budget_refusals, provider_refusals
from jr2_trio.authoring.config import Config
from jr2_trio.charts.binding import attach
from jr2_trio.charts.door import ChartRefusal
from jr2_trio.charts.wrapper import CHART_NAME, CHART_NAME_RULE, CHART_SUFFIX, Wrapper, read_chart
from jr2_trio.sandbox.checks import missing_workspace_warnings, workspace_refusals, workspace_warnings
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.errors import LoadError

from .allowances import allowance_refusals, allowance_warnings
from .dispatches import check_dispatches
from .loading import chart_files, load_config, load_workflows
from .operations import operations_refusals, operations_warnings
from .package import Package
from .staging import own_files

_KIT_PACKAGES = ("jr2_trio", "jr2_harness")


@dataclass
class Checked:
    """An Instance that passed."""

    config: Config
    charts: dict[str, Chart]
    """Each Workflow's compiled Machine."""
    file_charts: dict[str, Any] = field(default_factory=dict)
    """The text of each Chart file, by its Workflow's name: `<wrapper>/<name>`."""
    warnings: list[str] = field(default_factory=list)


def check_package(package: Package, kept: Collection[str] | None = None) -> Checked:
    """Load an Instance and check it. `kept` names the runtime Charts, where they are known."""
    _refuse(
        f"{name}/ is a copy of jr2 itself, which the Orchestrator brings. List it in .jr2ignore."
        for name in _KIT_PACKAGES
        if (package.root / name / "__init__.py").exists()
    )
    checked = Checked(load_config(package), load_workflows(package))
    try:
        _check_machines(checked)
        _check_chart_files(checked, package)
        _check_against_config(checked, kept)
    except Exception as error:  # a user's model may fail to give its schema, say
        raise package.explain(error, "workflows/") from None
    return checked


def check_workflows(charts: Mapping[str, Chart], config: Config) -> list[str]:
    """Check Workflows that come from no Instance. Returns the warnings."""
    checked = Checked(config, dict(charts))
    _check_machines(checked)
    _check_against_config(checked, kept=())
    return checked.warnings


def unstaged_warnings(package: Package) -> list[str]:
    """For an Instance that was checked in place: the files that it used, and that a publish would not bring."""
    staged = {path for path, _ in own_files(package.root)}
    return [
        f"{file} is used, but is left out of the Assembly. To publish it, list it after a ! in .jr2ignore."
        for file in (*package.imported(), *map(str, chart_files(package.root)))
        if file not in staged
    ]


def _check_machines(checked: Checked) -> None:
    for chart in checked.charts.values():
        attach(chart)
    findings = [check_chart(chart) for chart in checked.charts.values()]
    _refuse(line for found in findings for line in found.refusals)
    checked.warnings += dict.fromkeys(line for found in findings for line in found.warnings)


def _check_chart_files(checked: Checked, package: Package) -> None:
    problems = []
    for file in chart_files(package.root):
        workflow, name = file.parent.name.replace("_", "-"), file.name.removesuffix(CHART_SUFFIX)
        chart = checked.charts.get(workflow) if len(file.parts) == 3 else None
        wrapper = Wrapper.of(chart) if chart else None
        if wrapper is None or name == file.name:
            if wrapper is not None or name != file.name:
                checked.warnings.append(
                    f"{file} is not read. A Chart file is workflows/<wrapper>/<name>{CHART_SUFFIX}, where "
                    "<wrapper> is a Workflow with an OpenBody."
                )
        elif not CHART_NAME.fullmatch(name):
            problems.append(f"{file}: {CHART_NAME_RULE}.")
        elif not wrapper.fields:
            problems.append(f"{file}: the input of {workflow} takes no Chart. Give it a field of type ChartText.")
        elif f"{workflow}/{name}" in checked.file_charts:  # one folder is spelled with _ and one with -
            problems.append(f"{file}: another file is also the Chart {workflow}/{name}. Keep one.")
        else:
            try:
                text = read_chart((package.root / file).read_bytes())
                wrapper.admit(text)
                checked.file_charts[f"{workflow}/{name}"] = text
            except ChartRefusal as refusal:
                problems += [f"{file}: Chart refused: {line}" for line in refusal.report]
    _refuse(problems)


def _check_against_config(checked: Checked, kept: Collection[str] | None) -> None:
    charts, config = checked.charts, checked.config
    dispatches = check_dispatches(charts, checked.file_charts, kept)
    _refuse(dispatches.problems)
    checked.warnings += dispatches.warnings
    _refuse(secret_refusals(charts.values(), config))
    checked.warnings += secret_warnings(charts.values(), config)
    _refuse(operations_refusals(charts, config))
    checked.warnings += operations_warnings(charts, config)
    _refuse(workspace_refusals(charts, config))
    checked.warnings += workspace_warnings(charts, config)
    checked.warnings += dict.fromkeys(line for chart in charts.values() for line in missing_workspace_warnings(chart))
    _refuse(line for chart in charts.values() for line in provider_refusals(chart, config))
    _refuse(line for chart in charts.values() for line in allowance_refusals(chart, config))
    checked.warnings += dict.fromkeys(line for chart in charts.values() for line in allowance_warnings(chart))
    _refuse(line for chart in charts.values() for line in budget_refusals(chart, config))


def _refuse(problems: Iterable[str]) -> None:
    if lines := list(dict.fromkeys(problems)):
        raise LoadError(*lines)
