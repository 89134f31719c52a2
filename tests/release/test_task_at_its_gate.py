"""The release itself takes a `task` to its Gate. This code opens that state folder, and finishes the run."""

import contextlib
import sqlite3
import subprocess

import pytest

from conformance.instances import git, write_instance, write_origin
from conformance.orchestrators import Local, Orchestrator
from jr2_trio.testing import Reply, ScriptedModel
from tests.needs import ROOT, missing
from tests.sandbox.rig import need_isolation

pytestmark = pytest.mark.long

RELEASE = "1c81094"
CONFIG = """\
    from jr2_trio import Config, Git, GitCredential

    config = Config(name="old", git=Git(credentials=[GitCredential(match="{origin}")]))
"""


class Released(Local):
    def client(self, token=None):
        """Its answers need not fit today's reference."""
        client = Orchestrator.client(self, token)
        client.event_hooks = {}
        return client


@pytest.fixture
def release(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"needs a checkout with the commit {RELEASE}")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def test_it_migrates_and_ends_with_its_branch_pushed(release, tmp_path):
    need_isolation()
    origin = write_origin(tmp_path / "app.git", {"README": "hello\n"})
    files = {
        "jr2_config.py": CONFIG.format(origin=origin),
        "workflows/task.py": release / "instance_template/workflows/task.py",
    }
    root = write_instance(tmp_path / "instance", files)
    work = "echo fixed > README && git commit --quiet --all --message Fix && echo notes > notes.txt"
    with ScriptedModel([Reply.call("bash", command=work), Reply.pick("finish", summary="Fixed.")]) as model:
        env = {**model.env, "PYTHONPATH": f"{release}:{release}/harness"}
        with contextlib.closing(Released(root, env=env)) as old:
            old.start()
            run = old.start_run("task", {"repo": str(origin), "prompt": "Fix it.", "branch": "fix"})
            assert "summary" in old.wait_gate(run)["meta"]
            old.stop()
        with contextlib.closing(sqlite3.connect(root / ".jr2/store.db")) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (1,)

        with contextlib.closing(Local(root, env=model.env)) as jr2:
            jr2.start()
            gate, diff = jr2.wait_gate(run), jr2.http.get(f"/runs/{run}/diff").json()
            assert ("+fixed" in diff["patch"], diff["openings"]) == (True, {gate["gate"]: gate["opening"]})
            sent = jr2.cli("send", run, "--gate", gate["gate"], "--opening", str(gate["opening"]), "--event", "approve")
            assert sent.returncode == 0, sent.stderr
            ended = jr2.wait_ended(run)
            assert ended["status"] == "done", ended
            assert jr2.cli("export", run, str(tmp_path / "clone")).returncode == 0
    assert git(origin, "rev-parse", "fix").strip() == diff["commit"]
    assert (tmp_path / "clone/notes.txt").read_text() == "notes\n"
