"""What a Turn may still spend, under its Agent's limits and its run's budget."""

from dataclasses import dataclass

from jr2_harness.protocol.turns import Allowance
from jr2_trio.analysis.providers import price_problem
from jr2_trio.authoring.agents import Agent

from .host import TurnHost


class TurnFault(Exception):
    """The Turn cannot go on, for this reason."""


class TurnCut(TurnFault):
    """A limit, a person or a restart of the Harness ended the Turn. Its conversation was not at fault, and is kept."""


@dataclass(frozen=True, slots=True)
class TurnLimits:
    host: TurnHost
    agent: Agent

    @property
    def budget(self) -> float | None:
        """The least `budget_usd` of the Machines that the Turn is in."""
        budgets = (getattr(machine.chart.source, "budget_usd", None) for machine in self.host.machines())
        return min(filter(None, budgets), default=None)

    def check_price(self, model: str) -> None:
        """A Turn's own model is known only now, so the check at load cannot have covered it."""
        has_cost_limit = self.agent.max_usd is not None or self.budget is not None
        if has_cost_limit and (problem := price_problem(model, self.host.services.config())):
            raise TurnCut(problem)

    def is_budget_spent(self) -> bool:
        budget = self.budget
        return budget is not None and self.host.usage.cost >= budget

    def over_budget(self) -> TurnCut:
        spent = self.host.usage.cost
        return TurnCut(f"budget: the run has cost ${spent:.4f}, and its Machine has budget_usd={self.budget}.")

    def left(self, tokens: int, usd: float) -> Allowance:
        """For a Turn that has used this much. Raises `TurnCut` if a limit is reached."""
        max_tokens, max_usd, budget = self.agent.max_tokens, self.agent.max_usd, self.budget
        if max_tokens is not None and tokens >= max_tokens:
            raise TurnCut(f"token limit: the Turn used {tokens} tokens, and its Agent has max_tokens={max_tokens}.")
        if max_usd is not None and usd >= max_usd:
            raise TurnCut(f"cost limit: the Turn cost ${usd:.4f}, and its Agent has max_usd={max_usd}.")
        if self.is_budget_spent():
            raise self.over_budget()
        pairs = ((max_usd, usd), (budget, self.host.usage.cost))
        return Allowance(
            tokens=None if max_tokens is None else max_tokens - tokens,
            usd=min((limit - spent for limit, spent in pairs if limit is not None), default=None),
        )
