"""Whether the Agents that an Open body allows its Charts to define could run."""

from collections.abc import Iterator

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.authoring.wrappers.workspace_options import WorkspaceOptions
from jr2_trio.charts.binding import body_invokes
from jr2_trio.statechart.chart import Chart


def allowance_refusals(chart: Chart, config: Config) -> Iterator[str]:
    known = config.all_providers()
    for body in (invoke.slot for member in chart.family() for invoke in body_invokes(member)):
        for model in body.models:
            if (provider := model.partition("/")[0]) not in known:
                yield (
                    f"{body.name} allows {model}, but there is no provider {provider!r}. Add it to Config's providers, "
                    f"or use one of {', '.join(known)}. ({body.origin})"
                )


def allowance_warnings(chart: Chart) -> Iterator[str]:
    charts = [chart]
    for member in charts:
        if isinstance(getattr(member.source, "wrapper", None), WorkspaceOptions):
            continue
        for invoke in member.invokes():
            if isinstance(body := invoke.slot, OpenBody) and body.models and body.workspace != "none":
                yield (
                    f'{body.name} allows "{body.workspace}" access and is inside no Workspace, so an Agent that asks '
                    f'for it would fail. Wrap the Machine in workspace(...), or set workspace="none". ({body.origin})'
                )
            if invoke.machine is not None and invoke.machine not in charts:
                charts.append(invoke.machine)
