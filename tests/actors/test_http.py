import threading

import pytest
import trio

from jr2_harness.serving.client import client_for
from jr2_trio import Config, Http, Secret, bearer, open_orchestrator, secret
from jr2_trio.embed import open_embedded
from tests.counting import CountingServer, until

from .one_effect import Leave, running


@pytest.fixture
def server():
    with CountingServer() as started:
        yield started


async def test_a_request_that_lacked_its_secret_is_sent_when_the_run_is_resumed(tmp_path, server, monkeypatch):
    machine = running(Http("post", "POST", server.url, auth=bearer(secret("LATE_KEY"))))
    config = Config(name="test", secrets=[Secret(name="LATE_KEY")])
    async with open_orchestrator({"one": machine}, store=tmp_path / "runs.db", config=config) as jr2:
        run = await jr2.start("one")
        assert "does not hold the secret LATE_KEY" in (await run.wait()).fault
        monkeypatch.setenv("LATE_KEY", "0123456789")
        await run.resume()
        assert (await run.wait()).output["outcome"] == "response"
    assert len(server.calls) == 1


async def test_a_clean_stop_just_as_a_request_leaves_does_not_make_it_unknown(tmp_path, server):
    workflows, leaving = {"one": running(Http("post", "POST", server.url))}, trio.Event()
    effects = []

    def probe(point, run_id, effect):
        effects.extend([effect] if effect else [])
        if effects and effects[0].row.get("sent"):
            leaving.set()

    async with open_embedded(workflows, store=tmp_path / "runs.db", probe=probe) as jr2:
        run = await jr2.start("one")
        await leaving.wait()
    async with open_orchestrator(workflows, store=tmp_path / "runs.db") as jr2:
        assert (await jr2.run(run.id).wait()).output["outcome"] == "response"
    assert len(server.calls) == 1


async def test_a_request_goes_on_when_its_state_exits_and_then_keeps_no_effector_alive(tmp_path, server):
    release, answered = threading.Event(), threading.Event()
    server.answer = lambda call: (release.wait(), call.reply("late"), answered.set())
    workflows = {"one": running(Http("post", "POST", server.url))}
    async with open_orchestrator(workflows, store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("one")
        await server.wait_calls(1)
        await run.send("leave", Leave())
        release.set()
        await until(answered.is_set)
        assert (await run.wait()).output == {}
        effector = client_for(f"unix:{next(tmp_path.rglob('effector.sock'))}")
        with trio.fail_after(60):
            while (await effector.get("/healthz")).json()["busy"]:  # noqa: ASYNC110
                await trio.sleep(0.02)
