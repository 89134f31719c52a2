"""Checks of each Agent's model: its provider is in the Config, its program can speak to it, and its price is known
if a limit in dollars rests on that.
"""

from collections.abc import Iterable, Iterator

from jr2_harness.protocol.agent_programs import model_mismatch, served_apis
from jr2_harness.protocol.prices import has_price
from jr2_trio.authoring.agents import Agent, model_problem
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
        providers = [known.get(model.partition("/")[0]) for model in agent.models]
        if agent.program and len({served_apis(each.api) for each in providers if each}) > 1:
            yield (
                f"Agent {agent.name}: a program writes its own requests, so each fallback must speak the same API as "
                f"its model. ({agent.origin})"
            )


def choice_refusals(model: str, agents: Iterable[Agent], config: Config) -> Iterator[str]:
    """For a model that a caller chooses in place of these Agents' own."""
    providers, name = config.all_providers(), model.partition("/")[0]
    if problem := model_problem(model):
        yield problem
    elif name not in providers:
        yield f"there is no provider {name!r:.100}. There are: {', '.join(providers)}."
    else:
        for agent in agents:
            if agent.program and (problem := model_mismatch(agent.program.spec, model, providers[name].api)):
                yield f"Agent {agent.name}: {problem}"


def price_problem(model: str, config: Config) -> str | None:
    provider = config.all_providers().get(model.partition("/")[0])
    if has_price(model, provider.for_harness() if provider else None):
        return None
    return (
        f"the price of {model} is not known, so a cost limit cannot hold. "
        "State its prices on a Provider in the Config, or limit tokens with max_tokens=."
    )


def cost_limited_agents(chart: Chart) -> Iterator[Agent]:
    family = chart.family()
    budgeted = {below for each in family if getattr(each.source, "budget_usd", None) for below in each.family()}
    for each in family:
        agents = {invoke.src: invoke.slot for invoke in each.invokes() if invoke.kind is InvokeKind.TURN}
        yield from (agent for agent in agents.values() if each in budgeted or agent.max_usd is not None)


def budget_refusals(chart: Chart, config: Config) -> Iterator[str]:
    for agent in cost_limited_agents(chart):
        for problem in filter(None, (price_problem(model, config) for model in agent.models)):
            yield f"Agent {agent.name}: {problem} ({agent.origin})"
