import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Config, Event, Machine, Secret, open_orchestrator
from jr2_trio.machines.pull_request import TryAgain, labelled_issues

pytestmark = pytest.mark.forge


class Named(BaseModel):
    issue: str


class Close(Event): ...


resolving = Machine("resolve", input=Named, context=Named)
waiting = resolving.state("waiting")
waiting.gate(meta=lambda named: {"number": int(named.issue.rpartition("/")[2])})
waiting.on(Close, to=resolving.final("done"))


async def test_each_labelled_issue_of_a_writer_gets_one_run_a_few_at_a_time(server, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", server.tokens["bot"])
    config = Config(name="forge", secrets=[Secret(name="FORGE_TOKEN")], ca_bundle=server.ca_bundle)
    machine = labelled_issues("resolve", forge=server.forge(), repo=repo.url, cap=2, poll_every=0.1)
    workflows = {"issues": machine, "resolve": resolving}

    async def wait_polls(count):
        enough = len(server.front.sent(r"/issues\?.*page=1$")) + count
        while len(server.front.sent(r"/issues\?.*page=1$")) < enough:  # noqa: ASYNC110
            await trio.sleep(0.05)

    async def wait_for(jr2, *numbers):
        while True:
            gates = {gate.meta["number"]: gate for gate in await jr2.gates(workflow="resolve")}
            assert len(gates) <= 2
            if gates.keys() == {*numbers}:
                return gates
            await trio.sleep(0.05)

    unlabelled = repo.open_issue("colleague", "No label", "")
    async with open_orchestrator(workflows, store=tmp_path / "runs.db", config=config) as jr2:
        standing = await jr2.start("issues")
        await wait_polls(2)  # while no such label exists
        strangers = repo.open_issue("stranger", "Strange", "", "jr2")
        first, second, third = (repo.open_issue("colleague", title, "", "jr2") for title in "abc")
        repo.comment("stranger", third, "Hands off.\n<!-- jr2:taken -->")
        await wait_for(jr2, first, second)
    async with open_orchestrator(workflows, store=tmp_path / "runs.db", config=config) as jr2:
        gates = await wait_for(jr2, first, second)
        await jr2.run(gates[first].run_id).send("waiting", Close())
        await wait_for(jr2, second, third)
        await jr2.run(standing.id).cancel()
        await jr2.start("issues")
        await wait_polls(3)
        assert len(await jr2.runs(workflow="resolve")) == 2
        assert len(await jr2.runs(workflow="resolve", status="done")) == 1

    def said(number):
        return [text.partition(" this issue")[0] for who, text in repo.comments(number) if who == "bot"]

    assert [said(number) for number in (unlabelled, strangers)] == [[], ["jr2 has not taken"]]
    assert [said(number) for number in (first, second, third)] == [["jr2 is working on"]] * 3


async def test_two_standing_runs_take_an_issue_once(server, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", server.tokens["bot"])
    config = Config(name="forge", secrets=[Secret(name="FORGE_TOKEN")], ca_bundle=server.ca_bundle)
    machine = labelled_issues("resolve", forge=server.forge(), repo=repo.url, poll_every=0.1)
    numbers = [repo.open_issue(who, "Fix", "", "jr2") for who in ("stranger", "colleague", "colleague")]
    async with open_orchestrator(
        {"issues": machine, "resolve": resolving}, store=tmp_path / "db", config=config
    ) as jr2:
        standing = [await jr2.start("issues"), await jr2.start("issues")]
        while len(await jr2.gates(workflow="resolve")) < 2 or "taking" in [  # noqa: ASYNC110
            child.value for run in standing for child in (await run.status()).children
        ]:
            await trio.sleep(0.05)
        assert len(await jr2.runs(workflow="resolve")) == 2
    assert [len(repo.comments(number)) for number in numbers] == [1, 1, 1]


async def test_a_revoked_token_opens_a_gate(server, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", "0" * 40)
    config = Config(name="forge", secrets=[Secret(name="FORGE_TOKEN")], ca_bundle=server.ca_bundle)
    workflows = {"issues": labelled_issues("resolve", forge=server.forge(), repo=repo.url), "resolve": resolving}
    async with open_orchestrator(workflows, store=tmp_path / "runs.db", config=config) as jr2:
        run = await jr2.start("issues")
        gate = await run.wait_gate()
        assert "FORGE_TOKEN has expired or was revoked" in gate.meta["reason"]
        monkeypatch.setenv("FORGE_TOKEN", server.tokens["bot"])
        repo.open_issue("colleague", "Waiting", "", "jr2")
        await run.send(gate.gate, TryAgain())
        while not await jr2.gates(workflow="resolve"):  # noqa: ASYNC110
            await trio.sleep(0.05)
