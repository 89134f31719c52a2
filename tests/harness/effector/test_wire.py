import json
import subprocess
import sys

import httpx
import pytest
import trio

from jr2_harness.protocol.effects import HttpOrder
from jr2_harness.serving.client import client_for
from jr2_harness.serving.signing import Signer, Unsigned
from jr2_trio.actors import remote


@pytest.fixture
def order(server):
    return HttpOrder(method="POST", url=server.url, timeout=60, max_body=100)


def signed_start(effector, order, id):
    request = httpx.Request("POST", f"http://localhost/jobs/{id}", content=order.model_dump_json())
    request.extensions["timeout"] = httpx.Timeout(60).as_dict()
    return next(Signer(effector.key).auth_flow(request))


async def test_an_id_starts_once_however_often_it_is_sent(effector, server, order):
    for _ in range(3):
        await effector.job("one").start(order)
        assert (await effector.job("one").outcome())["status"] == 200
    assert len(server.calls) == 1


async def test_a_stop_that_overtakes_its_start_leaves_nothing_to_run(effector, server, order):
    assert not await effector.job("late").stop()
    await effector.job("late").start(order)
    assert (await effector.job("late").outcome())["outcome"] == "unknown"
    assert server.calls == []


async def test_a_start_without_the_key_gets_an_empty_401(effector, server, order):
    client = client_for(effector.address)
    answer = await client.post("/jobs/a", content=order.model_dump_json())
    assert (answer.status_code, answer.content) == (401, b"")
    with pytest.raises(Unsigned):
        await client.post("/jobs/a", content=order.model_dump_json(), auth=Signer("some other key"))
    assert await effector.job("a").progress() is None


async def test_a_signed_request_cannot_be_altered_or_replayed_even_after_a_restart(open_effector, order):
    async with open_effector() as effector:
        client, request = client_for(effector.address), signed_start(effector, order, "a")
        moved = httpx.Request(
            "POST",
            "http://localhost/jobs/b",
            headers=request.headers,
            content=request.content,
            extensions=request.extensions,
        )
        assert [(await client.send(each)).status_code for each in (moved, request, request)] == [
            401,
            202,
            401,
        ]
        await effector.job("a").outcome()
    async with open_effector():
        assert (await client.send(request)).status_code == 401


async def test_an_outcome_made_up_by_whoever_holds_the_port_is_not_believed(effector, server, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE", 0.2)
    server.answer = lambda call: call.reply_json({"outcome": {"outcome": "response", "status": 200}})
    effector.address = server.url
    with pytest.raises(remote.OutOfReach, match="not signed"):
        await effector.job().outcome()
    assert not any(effector.key in str(call.headers) for call in server.calls)


async def test_a_draining_effector_starts_nothing_and_waits_until_its_outcomes_are_read(effector, order, nursery):
    await effector.job("running").start(order)
    drained = trio.Event()

    async def drain():
        await effector.jobs.drain()
        drained.set()

    nursery.start_soon(drain)
    answer = await client_for(effector.address).send(signed_start(effector, order, "new"))
    assert (answer.status_code, drained.is_set()) == (503, False)
    await effector.job("running").outcome()
    await drained.wait()


def test_a_secret_too_short_to_scrub_stops_the_effector_with_one_line(tmp_path):
    (tmp_path / "values").write_text(json.dumps({"key": "k" * 32, "secrets": {"PIN": "4711"}}))
    settings = {"listen": f"unix:{tmp_path}/e", "values": f"{tmp_path}/values", "scratch": f"{tmp_path}/s"}
    (tmp_path / "settings").write_text(json.dumps(settings))
    argv = [sys.executable, "-m", "jr2_harness.effector", tmp_path / "settings"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "The Effector cannot start: the secret PIN has under 8 characters, too few to scrub\n"
