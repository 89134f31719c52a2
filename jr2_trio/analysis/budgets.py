"""A limit in dollars holds only if the price of each model under it is known."""

from collections.abc import Iterator

from jr2_trio.authoring.config import Config
from jr2_trio.statechart.chart import Chart, InvokeKind


def price_problem(model: str, config: Config) -> str | None:
    from jr2_harness.protocol.prices import has_price  # its price table is slow to load, and few Machines need it

    provider = config.all_providers().get(model.partition("/")[0])
    if has_price(model, provider.for_harness() if provider else None):
        return None
    return (
        f"the price of {model} is not known, so a cost limit cannot hold. "
        "State its prices on a Provider in the Config, or limit tokens with max_tokens=."
    )


def budget_refusals(chart: Chart, config: Config) -> Iterator[str]:
    family = chart.family()
    budgeted = {below for each in family if getattr(each.source, "budget_usd", None) for below in each.family()}
    for each in family:
        turns = {invoke.src: invoke for invoke in each.invokes() if invoke.kind is InvokeKind.TURN}
        for turn in turns.values():
            agent = turn.slot
            if each in budgeted or agent.max_usd is not None:
                for problem in filter(None, (price_problem(model, config) for model in agent.models)):
                    yield f"Agent {agent.name}: {problem} ({agent.origin})"
