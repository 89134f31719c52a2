"""What a Turn survives between the Orchestrator and a real Harness: a lost answer, and a restart before its prompt."""

from contextlib import asynccontextmanager

import pytest

from jr2_harness.protocol import turns as wire
from jr2_trio import Agent, AgentFault, Event, Machine, Unavailable, effect, open_orchestrator
from jr2_trio.actors.harness_link import Link
from jr2_trio.runtime.agents import Agents
from jr2_trio.testing import Reply, ScriptedModel
from jr2_trio.wire import limits

charged = []


class Finish(Event):
    pass


class Note(Event):
    pass


@effect
async def charge(card: str) -> str:
    """Charge a card."""
    charged.append(card)
    return f"charge {len(charged)}"


clerk = Agent("clerk", model="anthropic/claude-haiku-4-5", instructions="Work.", workspace="none", tools=[charge])
machine = Machine("till")
working = machine.state("working")
working.turn(clerk, prompt="Go.")
working.on(Note, do=lambda context, note: None)
working.on(Finish, to=machine.final("done"))
working.on(AgentFault, to=machine.failure("lost", reason="the Turn was lost"))


@pytest.fixture
def till(tmp_path, monkeypatch):
    @asynccontextmanager
    async def opened(*script):
        charged.clear()
        with ScriptedModel(list(script)) as model:
            for name, value in model.env.items():
                monkeypatch.setenv(name, value)
            async with open_orchestrator({"till": machine}, store=tmp_path / "runs.db") as jr2:
                yield await jr2.start("till"), model

    return opened


async def test_a_tool_whose_answer_is_lost_runs_once_however_many_receipts_come_before_the_retry(till, monkeypatch):
    call_tool, keys = Agents.call_tool, []

    async def lose_the_first_answer(agents, iid, name, arguments, *, key, sandbox):
        result = await call_tool(agents, iid, name, arguments, key=key, sandbox=sandbox)
        keys.append(key)
        if len(keys) > 1:
            return result
        for number in range(limits.RECEIPTS + 1):
            await call_tool(agents, iid, name, {"card": "another"}, key=f"call-{number}")
            await agents.pick(iid, {"type": "note"}, key=f"pick-{number}")
        raise Unavailable("the answer was lost")

    monkeypatch.setattr(limits, "RECEIPTS", 2)
    monkeypatch.setattr(Agents, "call_tool", lose_the_first_answer)
    async with till(Reply.call("charge", card="mine"), Reply.pick("finish")) as (run, model):
        assert (await run.wait()).status == "done"
    assert keys == [keys[0]] * 2
    assert charged == ["mine", "another", "another", "another"]
    assert list(model.requests[1].results) == ["charge 1"]


async def test_a_turn_that_a_restarted_harness_had_admitted_and_not_begun_gets_its_prompt_again(till, monkeypatch):
    admit, page, admitted = Link.admit, Link.page, []

    async def drop_the_first(link, admission):
        admitted.append(admission)
        return 0 if len(admitted) == 1 else await admit(link, admission)

    async def tell_of_the_restart(link, offset, **options):
        if len(admitted) > 1:
            return await page(link, offset, **options)
        fault = wire.SubmissionFault(type="harness_restarted", message="it stopped")
        ended = wire.SubmissionEnded(submission_id=admitted[0].submission_id, at=0, outcome="failed", error=fault)
        return wire.Page(records=(ended,), next=1)

    monkeypatch.setattr(Link, "admit", drop_the_first)
    monkeypatch.setattr(Link, "page", tell_of_the_restart)
    async with till(Reply.pick("finish")) as (run, model):
        assert (await run.wait()).status == "done"
    assert [each.message for each in admitted] == ["Go.", "Go."]
    assert [request.prompts for request in model.requests] == [("Go.",)]
