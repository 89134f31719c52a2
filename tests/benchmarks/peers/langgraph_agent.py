"""LangGraph's agent, `create_agent`, with its SQLite saver. Each checkpoint is saved before the next step starts."""

import uuid

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_anthropic import ChatAnthropic

from tests.benchmarks import agent_trials, trials
from tests.benchmarks.instant_model import FINISH

from .langgraph import saver


@tool(FINISH, return_direct=True)
def finish() -> str:
    """End the Turn."""
    return "Done."


def agent(trial, tools):
    model = ChatAnthropic(model=agent_trials.MODEL, max_tokens=1000)
    graph = create_agent(model, [*tools, finish], system_prompt=agent_trials.INSTRUCTIONS, checkpointer=saver(trial))

    def turn(prompt):
        config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 100_000}
        assert graph.invoke({"messages": [prompt]}, config, durability="sync")["messages"][-1].content == "Done."

    return turn


if __name__ == "__main__":
    trials.run(agent_trials.in_threads(agent))
