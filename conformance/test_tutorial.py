"""docs/tutorial.md, followed as written: its files are saved, and each of its commands is run in turn."""

import contextlib
import re
import shlex
import signal
import subprocess
import sys

import pytest

from jr2_trio.testing import Reply, ScriptedModel
from tests.needs import ROOT

from .orchestrators import JR2, Local, clean_environment

pytestmark = [pytest.mark.local, pytest.mark.long]


def blocks(language, part=0):
    page = (ROOT / "docs/tutorial.md").read_text().split("## From an issue")[part]
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def follow(block, folder, run_id="", opening=0):
    """Run a block's commands, each of which must succeed. Returns the folder that they end in, and their output."""
    programs = {"jr2": JR2, "pytest": [sys.executable, "-m", "pytest"]}
    printed = ""
    for line in block.replace("RUN", run_id[:4]).replace(" N ", f" {opening} ").splitlines():
        program, *arguments = shlex.split(line)
        if program == "cd":
            folder /= arguments[0]
            continue
        command = [*programs[program], *arguments]
        done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        printed += done.stdout
    return folder, printed


def test_the_tutorial_leads_from_an_empty_folder_to_an_approved_announcement(tmp_path):
    make, check, serve, start, approve = blocks("sh")
    root, _ = follow(make, tmp_path)
    (root / "workflows/announce.py").write_text("\n\n".join(blocks("python")))
    (root / "tests/test_announce.py").write_text(*blocks("py"))
    assert "3 passed" in follow(check, root)[1]

    script = [Reply.pick("draft", text="Version 2 is out.")]
    with ScriptedModel(script) as model, contextlib.closing(Local(root)) as jr2:
        (root / ".env").write_text("".join(f"{name}={value}\n" for name, value in model.env.items()))
        assert serve == "jr2 serve\n"
        jr2.start()
        with jr2.spawn_cli(*shlex.split(start)[1:]) as watching:
            run_id = next(line for line in watching.stderr if line.startswith("run ")).split()[1]
            jr2.wait_gate(run_id)
            [gate] = jr2.status(run_id)["gates"]
            watching.send_signal(signal.SIGINT)
            assert watching.wait() == 130
        jr2.restart()
        assert "Announce: version 2" in follow(approve, root, run_id, gate["opening"])[1]
        assert jr2.status(run_id)["output"] == {"text": "Version 2 is out."}
        assert jr2.log.count("posted: Version 2 is out.") == 1

        assert "warning" not in jr2.cli("run", "ping").stderr
        with (root / "workflows/ping.py").open("a") as ping:
            ping.write("# edited\n")
        assert "workflows/ping.py is not published" in jr2.cli("run", "ping").stderr
