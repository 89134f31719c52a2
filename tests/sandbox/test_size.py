"""A Size's limits on disk and processes."""

import pytest

from jr2_trio.sandbox.specs import DEFAULT_SIZE
from tests.git_servers import make_origin

from .rig import open_rig, output, ready, sh, spec_of


@pytest.fixture
async def harness(tmp_path):
    size = DEFAULT_SIZE.model_copy(update={"disk": 24 << 20, "processes": 20})
    async with open_rig(tmp_path) as sandboxes:
        await ready(sandboxes, spec_of(app=make_origin(tmp_path / "app.git", {"a.txt": "one\n"}), size=size))
        async with sandboxes.open_harness("ws-one") as harness:
            yield harness


async def test_past_a_limit_the_agent_is_stopped_and_told_and_can_go_on(harness):
    outcome = await sh(harness, "for i in $(seq 30); do sleep 60 & done; wait")
    assert "killed: process limit" in outcome["tail"]

    outcome = await sh(harness, "echo mine > b.txt; head -c 40M /dev/zero > ~/big; sleep 60")
    assert "killed: disk limit" in outcome["tail"]
    assert "jr2 deleted /home/jr2/big" in outcome["tail"]
    assert await output(harness, "cat b.txt; ls ~") == "mine"

    hidden = "exec 3> /tmp/unnamed; rm /tmp/unnamed; head -c 40M /dev/zero >&3; sleep 60"
    assert "killed: disk limit" in (await sh(harness, hidden))["tail"]

    outcome = await sh(harness, "mkdir many; for i in $(seq 40); do head -c 1M /dev/zero > many/$i; done; sleep 60")
    assert "delete what you do not need" in outcome["tail"]
    assert await output(harness, "sleep 0.1; rm -r many; ls") == "a.txt\nb.txt"
