"""A store that is full, read-only, corrupt, foreign, newer or taken gives a clear error and acknowledges nothing."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

from jr2_trio import Jr2Error, RequestError, open_orchestrator
from tests.needs import ROOT, need_tool
from tests.runtime.machines import Close, notebook


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


async def start_runs(store, count=1):
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        return [(await jr2.start("w", {})).id for _ in range(count)]


def execute(store, sql):
    with closing(sqlite3.connect(store)) as db:
        db.executescript(sql)


def overwrite(store, offset):
    with store.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * (store.stat().st_size - offset))


def replace_with_another_database(store):
    store.unlink()
    execute(store, "CREATE TABLE customers (name)")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda store: overwrite(store, 0), "not a database. Restore it from a backup"),
        (lambda store: overwrite(store, 8192), "malformed. Restore it from a backup"),
        (lambda store: execute(store, "PRAGMA user_version = 999"), "newer release of jr2"),
        (replace_with_another_database, "another program's database"),
    ],
)
async def test_a_file_that_cannot_be_used_is_named_and_left_as_it_is(store, spoil, message):
    await start_runs(store)
    spoil(store)
    before = store.read_bytes()
    with pytest.raises(Jr2Error, match=message):
        await start_runs(store)
    assert store.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE machines SET place = '{\"ser' WHERE run = 1",
        "UPDATE machines SET place = '[]' WHERE run = 1",
        "UPDATE machines SET context = '{\"no' WHERE run = 1",
        "DELETE FROM machines WHERE run = 1",
        "INSERT INTO memos VALUES (1, 'usage', 'not JSON')",
    ],
)
async def test_a_corrupt_row_stops_its_own_run_which_says_so_and_no_other(store, damage):
    broken, whole = await start_runs(store, 2)
    execute(store, damage)
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        assert "corrupt" in (await jr2.run(broken).status()).reason
        assert len(await jr2.runs()) == 2
        with pytest.raises(RequestError, match="corrupt"):
            await jr2.run(broken).send("open", Close())
        await jr2.run(whole).send("open", Close())
        assert (await jr2.run(whole).wait()).status == "done"


async def test_a_second_orchestrator_is_refused_and_told_who_has_the_store(store):
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        with pytest.raises(Jr2Error, match=f"in use by another Orchestrator .pid {os.getpid()} on"):
            await start_runs(store)
        await jr2.start("w", {})


def in_bubblewrap(mounts, script, *arguments):
    command = [need_tool("bwrap"), "--dev-bind", "/", "/", *mounts, sys.executable, "-m", script, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_a_store_on_a_read_only_disk_is_refused_with_the_cause(store):
    trio.run(start_runs, store)
    result = in_bubblewrap(["--ro-bind", store.parent, store.parent], "tests.store.full_disk", store.parent)
    assert "cannot be opened: Read-only file system" in result.stderr


def test_a_full_disk_acknowledges_nothing_and_work_resumes_when_it_has_room(tmp_path):
    result = in_bubblewrap(["--size", str(4 << 20), "--tmpfs", tmp_path], "tests.store.full_disk", tmp_path)
    assert (result.returncode, result.stdout) == (0, "went on\n"), result.stderr
