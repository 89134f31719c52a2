"""What is checked of an Agent's model at load."""

from jr2_harness.protocol.models import Prices
from jr2_trio import Agent, AgentFault, Config, Event, Machine, Provider
from jr2_trio.analysis.providers import budget_refusals, provider_refusals
from jr2_trio.authoring.machines.compile import compiled

LAB = {"api": "openai-completions", "base_url": "http://localhost:8000/v1"}
CONFIG = Config(
    name="test",
    providers=[Provider(name="lab", **LAB), Provider(name="priced", **LAB, prices=Prices(input=1, output=2))],
)


class Finish(Event):
    pass


def chart(model, *, max_usd=None, budget_usd=None):
    """The Agent is in a child of the Machine that has the budget."""
    child = Machine("child")
    working, done = child.state("working"), child.final("done")
    working.turn(Agent("coder", model=model, instructions="", workspace="none", max_usd=max_usd), prompt="Go.")
    working.on(Finish, to=done)
    working.on(AgentFault, to=done)
    parent = Machine("parent", budget_usd=budget_usd)
    parent.state("running").invoke(child).on_ok(to=parent.final("done"))
    return compiled(parent)


def test_a_cost_limit_on_a_model_with_no_price_is_refused():
    for limit in ({"max_usd": 1}, {"budget_usd": 1}):
        [refusal] = budget_refusals(chart("lab/m", **limit), CONFIG)
        assert "the price of lab/m is not known" in refusal
        assert not list(budget_refusals(chart("priced/m", **limit), CONFIG))
        assert not list(budget_refusals(chart("anthropic/claude-haiku-4-5", **limit), CONFIG))
    assert not list(budget_refusals(chart("lab/m"), CONFIG))


def test_a_misspelt_provider_is_refused_at_the_agents_line():
    [refusal] = provider_refusals(chart("antropic/m"), CONFIG)
    assert "no provider 'antropic'" in refusal
    assert "test_agent_models.py:" in refusal
    assert not list(provider_refusals(chart("lab/m"), CONFIG))
