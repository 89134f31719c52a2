"""Each Agent's model must name a provider that the Config has, and that the Agent's program can speak to."""

from collections.abc import Iterable, Iterator

from jr2_harness.protocol.agent_programs import model_mismatch
from jr2_trio.authoring.agents import Agent
from jr2_trio.authoring.config import Config
from jr2_trio.statechart.chart import Chart, InvokeKind


def agents_of(charts: Iterable[Chart]) -> list[Agent]:
    """Every Agent that these charts and those below them give a Turn to, each once."""
    invokes = (invoke for root in charts for chart in root.family() for invoke in chart.invokes())
    return list(dict.fromkeys(invoke.slot for invoke in invokes if invoke.kind is InvokeKind.TURN))


def provider_refusals(chart: Chart, config: Config) -> Iterator[str]:
    known = config.all_providers()
    for agent in agents_of([chart]):
        for model in agent.models:
            if (provider := model.partition("/")[0]) not in known:
                yield (
                    f"Agent {agent.name}: there is no provider {provider!r}. Add it to Config's providers, or use "
                    f"one of {', '.join(known)}. ({agent.origin})"
                )
            elif agent.program and (problem := model_mismatch(agent.program.spec, model, known[provider].api)):
                yield f"Agent {agent.name}: {problem} ({agent.origin})"
