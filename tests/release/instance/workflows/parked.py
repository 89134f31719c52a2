"""Stops at one of four kinds of waiting, inside a child Machine, and says what ended the wait."""

import os

import trio
from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Event, Machine, effect


class Wait(BaseModel):
    at: str
    ended_by: list[str] = []


class Go(Event):
    word: str


@effect
async def call() -> None:
    if os.environ.get("HANG"):
        await trio.sleep_forever()


agent = Agent("agent", model="anthropic/claude-haiku-4-5", instructions="Pick.", workspace="none")

child = Machine("child", context=Wait)
choosing, done = child.state("choosing"), child.final("done", output=lambda wait: wait.ended_by)
states = {key: child.state(key) for key in ("gate", "timer", "effect", "turn")}
for key, state in states.items():
    choosing.always(to=state, when=lambda wait, key=key: wait.at == key)

states["gate"].gate(meta={"asks": "a word"})
states["timer"].after("3s", to=done, do=lambda wait: wait.ended_by.append("its deadline"))
states["effect"].invoke(call).on_outcome(to=done, do=lambda wait, outcome: wait.ended_by.append(outcome.outcome))
states["turn"].turn(agent, prompt="Say a word.", continues=True)
states["turn"].on(
    AgentFault, to=states["turn"], reenter=True, do=lambda wait, fault: wait.ended_by.append(fault.reason)
)
for key in ("gate", "turn"):
    states[key].on(Go, to=done, do=lambda wait, go: wait.ended_by.append(go.word))

machine = Machine("parked", context=Wait, input=Wait)
finished = machine.final("finished", output=lambda wait: wait.ended_by)
running = machine.state("running", initial=True).invoke(child, input=lambda wait: wait)
running.on_ok(to=finished, do=lambda wait, words: wait.ended_by.extend(words))
