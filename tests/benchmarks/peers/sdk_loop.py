"""The least that an agent can be: a loop on the provider's SDK, which confines nothing and saves nothing."""

from anthropic import Anthropic

from tests.benchmarks import agent_trials, trials
from tests.benchmarks.instant_model import FINISH


def spec(name, *arguments):
    properties = {argument: {"type": "string"} for argument in arguments}
    return {"name": name, "input_schema": {"type": "object", "properties": properties}}


def agent(trial, tools):
    client, by_name = Anthropic(), {tool.__name__: tool for tool in tools}
    options = {"model": agent_trials.MODEL, "max_tokens": 1000, "system": agent_trials.INSTRUCTIONS}
    options["tools"] = [spec("bash", "command"), spec("read", "path"), spec(FINISH)]

    def turn(prompt):
        messages = [{"role": "user", "content": prompt}]
        while (call := client.messages.create(messages=messages, **options).content[0]).name != FINISH:
            result = {"type": "tool_result", "tool_use_id": call.id, "content": by_name[call.name](**call.input)}
            messages += [{"role": "assistant", "content": [call.to_dict()]}, {"role": "user", "content": [result]}]

    return turn


if __name__ == "__main__":
    trials.run(agent_trials.in_threads(agent))
