import base64
import hmac
import json
import time
from functools import partial

import httpx
import pytest
import trio

from examples.release.jr2_config import config
from examples.release.workflows.release import Approve, Built, build, deploy, machine
from jr2_trio.outcomes import Response, Unknown
from jr2_trio.testing import simulate

KEY = b"a key for the tests alone"


def test_a_deployment_that_may_have_failed_needs_a_new_approval():
    sim = simulate(machine, {"version": "1.0"})
    sim.send(Built(artifact="app-1.0.tar"))
    sim.send(Approve())
    sim.settle(deploy, Unknown(reason="the connection was cut"))
    assert "the connection was cut" in sim.gates["deciding"]["problem"]
    assert not sim.running(deploy)


async def accepted(request):
    return Response(status=200)


@pytest.fixture
def open_releases(open_jr2, monkeypatch):
    monkeypatch.setenv("CI_TOKEN", "a-token-for-the-tests")
    monkeypatch.setenv("CI_WEBHOOK_SECRET", f"whsec_{base64.b64encode(KEY).decode()}")
    return partial(open_jr2, machine, config=config, effects={build: accepted, deploy: accepted})


async def test_a_week_has_one_release(open_releases, autojump_clock):
    async with open_releases() as jr2:
        await trio.sleep(7 * 24 * 3600)
        [run] = await jr2.runs(status=None)
    assert time.strptime(run.context["version"], "%Y.%m.%d").tm_wday == 1


async def report(url, **data):
    body, now = json.dumps({"type": "build.finished", "data": data}), str(int(time.time()))
    signature = base64.b64encode(hmac.digest(KEY, f"1.{now}.{body}".encode(), "sha256")).decode()
    headers = {"webhook-id": "1", "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
    async with httpx.AsyncClient(headers={"content-type": "application/json"}, trust_env=False, timeout=60) as ci:
        (await ci.post(f"{url}/webhooks/ci", content=body, headers=headers)).raise_for_status()


async def test_a_build_is_deployed_once_a_person_approves(open_releases):
    async with trio.open_nursery() as nursery, open_releases() as jr2:
        url = await nursery.start(partial(jr2.serve, port=0, token="a-token-for-the-tests"))
        run = await jr2.start("release", {"version": "1.0"})
        await report(url, version="1.0", ok=True, artifact="app-1.0.tar")
        await run.send("deciding", Approve())
        assert (await run.wait()).output == {"artifact": "app-1.0.tar"}
