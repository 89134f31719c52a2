"""A backup that is killed. Whole ones are in the conformance suite."""

import signal
import sys

import trio

from jr2_trio import open_orchestrator
from jr2_trio.cli.backup import backup
from tests.runtime.machines import Close, Note, notebook

KILLED_AT_THE_FIRST_SYNC = """
import os, pathlib, signal, sys
from jr2_trio.cli import backup
backup.sync = lambda path: os.kill(os.getpid(), signal.SIGKILL)
backup.backup(pathlib.Path(sys.argv[1]), state=pathlib.Path(sys.argv[2]))
"""


async def test_a_killed_backup_leaves_no_folder_and_hinders_neither_the_runs_nor_the_next_backup(tmp_path):
    store, copy = tmp_path / "runs.db", tmp_path / "backups/copy"
    async with open_orchestrator({"notebook": notebook()}, store=store) as jr2:
        run = await jr2.start("notebook")
        killed = await trio.run_process([sys.executable, "-c", KILLED_AT_THE_FIRST_SYNC, copy, store], check=False)
        assert killed.returncode == -signal.SIGKILL
        [left] = copy.parent.iterdir()
        assert (left.name.startswith(".copy.partial-"), left.stat().st_mode & 0o077) == (True, 0)
        await run.send("open", Note(text="after"))
        backup(copy, state=store)
    async with open_orchestrator({"notebook": notebook()}, store=copy / "runs.db") as jr2:
        assert (await jr2.resume_all()).run_ids == [run.id]
        await jr2.run(run.id).send("open", Close())
        assert (await jr2.run(run.id).wait()).output == ["after"]
