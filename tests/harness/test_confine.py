"""Landlock alone, as in a pod, on folders that the test makes."""

import os
import sys

import pytest
import trio

from jr2_harness.processes.confine import open_confined
from jr2_harness.protocol import landlock
from jr2_harness.protocol.confinement import Confinement
from tests.needs import missing


@pytest.fixture
def confinement(tmp_path):
    if not landlock.abi():
        missing("needs Landlock")
    for part in ("work", "home", "tmp", "control"):
        (tmp_path / part).mkdir()
    (tmp_path / "control/secret").write_text("canary")
    (tmp_path / "work/file").write_text("before")
    env = {"PATH": os.defpath, "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    return Confinement(work=str(tmp_path / "work"), env=env, hidden=(str(tmp_path / "control"),))


async def run(confinement, *argv, access="write"):
    async with open_confined(confinement, argv, access=access) as process:
        output = b"".join([chunk async for chunk in process.stdout]).decode()
        return await process.wait(), output


@pytest.mark.parametrize(
    "script",
    [
        "cat ../control/secret",
        "ln -s ../control/secret link && cat link",
        "ln ../control/secret link && cat link",
        "mv ../control moved && cat moved/secret",
        "echo x > ../control/new",
        "cat /proc/$PPID/environ",
    ],
)
async def test_neither_the_hidden_folder_nor_the_parent_can_be_read(confinement, script):
    code, output = await run(confinement, "sh", "-c", script)
    assert code
    assert "Permission denied" in output or "cross-device" in output


async def test_a_reader_writes_its_own_home_but_not_the_work_or_the_writers_home(confinement, tmp_path):
    script = "echo x > file; rm file; touch new ../home/.bashrc; touch ~/own; cat file"
    assert (await run(confinement, "sh", "-c", script, access="read"))[1].endswith("before")
    assert (os.listdir(tmp_path / "work"), os.listdir(tmp_path / "home")) == (["file"], [])
    assert os.listdir(tmp_path / "tmp/reader-home") == ["own"]
    assert await run(confinement, "sh", "-c", "mkdir d && mv file d/ && cat d/file") == (0, "before")


async def test_a_process_gets_only_the_stated_environment_and_default_signals(confinement, monkeypatch):
    monkeypatch.setenv("CANARY", "canary")
    names = {line.partition("=")[0] for line in (await run(confinement, "env"))[1].splitlines()}
    assert names - {"LC_CTYPE"} == {"PATH", "HOME", "TMPDIR"}
    assert await run(confinement, "sh", "-c", "yes | head -1") == (0, "y\n")


async def test_a_program_that_is_missing_gives_127_and_the_cause(confinement):
    assert await run(confinement, "no-such-program") == (127, "no-such-program: No such file or directory\n")


async def test_leaving_the_block_kills_the_whole_group(confinement):
    read, write = os.pipe()
    child = f"{sys.executable} -S -c 'print(flush=True); import time; time.sleep(1000)' & wait"
    async with trio.lowlevel.FdStream(read) as output:
        async with open_confined(confinement, ["sh", "-c", child], stdout=write):
            os.close(write)
            await output.receive_some()
        assert await output.receive_some() == b""
