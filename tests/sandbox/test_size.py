"""A Size's limits on disk and processes."""

import os

import pytest

from jr2_harness.processes.disk_use import DiskUse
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
    assert "jr2 cut /home/jr2/big to its first" in outcome["tail"]
    assert await output(harness, "cat b.txt; rm ~/big") == "mine"

    hidden = "exec 3> /tmp/unnamed; rm /tmp/unnamed; head -c 40M /dev/zero >&3; sleep 60"
    assert "killed: disk limit" in (await sh(harness, hidden))["tail"]

    outcome = await sh(harness, "mkdir many; for i in $(seq 40); do head -c 1M /dev/zero > many/$i; done; sleep 60")
    assert "delete what you do not need" in outcome["tail"]
    assert await output(harness, "sleep 0.1; rm -r many; ls") == "a.txt\nb.txt"


def test_making_room_takes_back_growth_and_no_byte_that_was_there_before(tmp_path):
    before = {name: os.urandom(size) for name, size in {"data": 12 << 20, "log": 3 << 20, "notes": 100}.items()}
    for name, content in before.items():
        (tmp_path / name).write_bytes(content)
    disk = DiskUse([str(tmp_path)], 17 << 20)
    assert (disk.is_due(), disk.excess()) == (True, None)

    (tmp_path / "data").rename(tmp_path / "moved")
    for name in ("log", "notes"):
        with (tmp_path / name).open("ab") as file:
            file.write(bytes(9 << 20))
    (tmp_path / "log").chmod(0o444)
    assert "disk limit" in disk.excess()
    assert disk.give_back() == {str(tmp_path / "log"): 3 << 20, str(tmp_path / "notes"): 1 << 20}
    assert [(tmp_path / name).read_bytes() for name in ("moved", "log")] == [before["data"], before["log"]]
    assert (tmp_path / "notes").read_bytes().startswith(before["notes"])
