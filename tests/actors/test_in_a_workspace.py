"""Turns and Commands of an embedded Orchestrator, in a real Sandbox."""

import json

import pytest
import trio

from jr2_trio import (
    Agent,
    AgentFault,
    Command,
    Config,
    Event,
    Machine,
    Sandbox,
    Secret,
    WorkspaceLost,
    open_orchestrator,
    secret,
    workspace,
)
from jr2_trio.sandbox.local import supervisor, upkeep
from jr2_trio.testing.model import Reply
from tests.git_servers import make_origin
from tests.sandbox.rig import need_isolation, until
from tests.soak.processes import processes_of

from .one_effect import running

CODER = Agent("coder", model="anthropic/claude-haiku-4-5", instructions="Work.")


class Ask(Event):
    pass


class Tell(Event):
    text: str


class Finish(Event):
    pass


@pytest.fixture
def in_workspace(tmp_path):
    need_isolation()
    origin = make_origin(tmp_path / "app.git", {"a.txt": "one\n"})

    def wrap(body, **options):
        body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
        return workspace(body, repos={"app": str(origin)}, **options)

    return wrap


def add_turn(body):
    working = body.state("working")
    working.turn(CODER, prompt="Go.")
    working.on(Finish, to=body.final("done"))
    working.on(AgentFault, to=body.failure("faulted", reason="fault"))
    return working


async def test_a_turn_that_waits_at_a_gate_gives_up_its_sandbox_and_later_hears_the_answer(
    tmp_path, in_workspace, scripted_model, monkeypatch
):
    asking, brief = Machine("asking"), Machine("brief")
    working = add_turn(asking)
    idle, waiting = working.state("idle"), working.state("waiting")
    idle.on(Ask, to=waiting)
    waiting.gate()
    waiting.on(Tell, to=idle)
    brief.final("done")

    monkeypatch.setattr(supervisor, "_BETWEEN_STATES", 0.05)
    scripted_model.add(Reply.pick("ask"), Reply.pick("finish"))
    machines = {"asking": in_workspace(asking), "brief": in_workspace(brief)}
    options = {"store": tmp_path / "db", "config": Config(name="test", sandbox=Sandbox(working=1, rest_after="1h"))}
    with trio.fail_after(90):
        async with open_orchestrator(machines, **options) as jr2:
            run = await jr2.start("asking")
            gate = await run.wait_gate()
            assert (await (await jr2.start("brief")).wait()).status == "done"
            assert upkeep.working_names(tmp_path / "db.state") == []
        async with open_orchestrator(machines, **options) as jr2:
            await jr2.run(run.id).send(gate.gate, Tell(text="Go on."))
            assert (await jr2.run(run.id).wait()).status == "done"
    _, resumed = scripted_model.requests
    assert 'tell: {"text": "Go on."}' in resumed.body["messages"][-1]["content"][-1]["text"]


async def test_a_memory_kill_before_a_turn_is_told_to_it(tmp_path, in_workspace, scripted_model):
    body = Machine("hungry")
    hog = Command("hog", ["python3", "-c", "import time; x = b'x' * 400_000_000; time.sleep(100)"])
    body.state("eating").invoke(hog).on_outcome(to=add_turn(body))
    scripted_model.add(Reply.pick("finish"))
    machine = in_workspace(body, resources={"limits": {"memory": "448Mi"}})
    async with open_orchestrator({"hungry": machine}, store=tmp_path / "db") as jr2:
        assert (await (await jr2.start("hungry")).wait()).status == "done"
    assert "of 384Mi); use fewer workers" in json.dumps(scripted_model.requests[0].body)


async def test_an_idempotent_command_lost_with_its_effector_runs_again(tmp_path, in_workspace, monkeypatch):
    monkeypatch.setenv("KEY", "a secret of some length")
    command = Command("build", ["sh", "-c", "sleep 300; cat a.txt"], env={"KEY": secret("KEY")}, idempotent=True)
    config = Config(name="test", secrets=[Secret(name="KEY")])

    def sleepers():
        return {(each.pid, each.born): each for each in processes_of(tmp_path) if each.argv[:2] == ("sleep", "300")}

    async with open_orchestrator({"one": in_workspace(running(command))}, store=tmp_path / "db", config=config) as jr2:
        run = await jr2.start("one")
        await until(sleepers)
        first = sleepers().keys()
        assert [each.kill() for each in processes_of(tmp_path) if each.runs("jr2_harness.effector")]
        await until(lambda: sleepers().keys() - first)
        [second] = sleepers().values()
        second.kill()
        output = (await run.wait()).output
    assert (output["outcome"], output["code"], output["tail"][-4:]) == ("exited", 0, "one\n")
