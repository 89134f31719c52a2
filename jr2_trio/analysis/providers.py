"""Each Agent's model must name a provider that the Config has."""

from collections.abc import Iterator

from jr2_trio.authoring.config import Config
from jr2_trio.statechart.chart import Chart, InvokeKind


def provider_refusals(chart: Chart, config: Config) -> Iterator[str]:
    known = config.all_providers()
    for each in chart.family():
        for agent in (invoke.slot for invoke in each.invokes() if invoke.kind is InvokeKind.TURN):
            if isinstance(agent.model, str) and (provider := agent.model.partition("/")[0]) not in known:
                yield (
                    f"Agent {agent.name}: there is no provider {provider!r}. Add it to Config's providers, or use "
                    f"one of {', '.join(known)}. ({agent.origin})"
                )
