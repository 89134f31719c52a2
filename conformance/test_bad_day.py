"""One greedy Agent, on a machine with little to spare, harms no other run.

Each Orchestrator here has a small disk or a low limit of its own, so the machine that runs the tests is not at risk.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from jr2_trio.testing.model import Hold, Reply, ScriptedModel
from tests.needs import need_tool
from tests.sandbox.rig import need_isolation

from . import ordinary_user
from .instances import write_instance, write_origin
from .orchestrators import JR2, PATIENCE, Local, eventually

pytestmark = [pytest.mark.long, pytest.mark.local]

CONFIG = """
from jr2_trio import Config, Sandbox

config = Config(name="bad-day", sandbox=Sandbox(idle_timeout="20s"))
"""
WORKFLOW = """
from jr2_trio.machines.task import task

machine = task(repos={{"app": "{origin}"}}, model="anthropic/claude-haiku-4-5")
"""


@pytest.fixture
def top():
    """A folder that another user can be given, which pytest's own cannot."""
    need_isolation()
    folder = Path(tempfile.mkdtemp(prefix="jr2-bad-day-"))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def model():
    """Runs its prompt as a command, then finishes with the output as its summary."""

    def obey(request):
        if request.results:
            return Reply.pick("finish", summary=request.results[-1] or "nothing")
        return Reply.call("bash", command=request.prompt.partition("\n")[0])

    with ScriptedModel(obey) as scripted:
        yield scripted


@contextlib.contextmanager
def serving(top, model, under=(), *, owner=None, flags=(), seen_at=None):
    origin = write_origin(top / "app.git", {"a.txt": "one\n"})
    root = write_instance(
        top / "instance", {"jr2_config.py": CONFIG, "workflows/task.py": WORKFLOW.format(origin=origin)}
    )
    if owner is not None:
        subprocess.run(["chown", "-R", f"{owner}:{owner}", top], check=True)
    with contextlib.closing(Local(seen_at or root, env={**model.env, "HOME": str(top)}, flags=flags)) as jr2:
        jr2.command = [*under, *JR2]
        jr2.start()
        yield jr2
        assert jr2.stop() == 0, jr2.log


def summary_of(jr2, run):
    return jr2.wait_gate(run)["meta"]["summary"]


def test_an_agent_that_fills_the_disk_is_stopped_and_told(top, model):
    (disk := top / "disk").mkdir()
    mounted = 'mount -t tmpfs -o size=200m tmpfs "$0" && exec "$@"'
    under = [need_tool("unshare"), "--map-root-user", "--mount", "sh", "-c", mounted, str(disk)]
    with serving(top, model, under, flags=["--state", str(disk / "state")]) as jr2:
        greedy = jr2.start_run("task", {"prompt": "head -c 260M /dev/zero > ~/big"})
        told = summary_of(jr2, greedy)
        assert "the machine's disk is nearly full" in told
        assert "jr2 cut /home/jr2/big to its first" in told
        assert summary_of(jr2, jr2.start_run("task", {"prompt": "cat a.txt"})).strip() == "one"
        assert jr2.cancel(greedy).status_code == 200


def test_an_agent_that_forks_under_a_low_ulimit_is_stopped_and_told(top, model):
    if os.getuid():
        pytest.skip("needs root, to be a user who has no other processes")
    under = [sys.executable, ordinary_user.__file__, need_tool("prlimit"), "--nproc=200"]
    with serving(top, model, under, owner=ordinary_user.NOBODY) as jr2:
        greedy = jr2.start_run("task", {"prompt": "for i in $(seq 250); do sleep 60 & done; wait"})
        other = jr2.start_run("task", {"prompt": "cat a.txt"})
        assert "killed: process limit" in summary_of(jr2, greedy)
        assert summary_of(jr2, other).strip() == "one"


def test_feeds_past_the_limit_of_open_files_are_refused_and_a_turn_goes_on(top, model):
    model.add(held := Hold(Reply.pick("finish", summary="Done.")))
    with serving(top, model, [need_tool("prlimit"), "--nofile=256"]) as jr2, contextlib.ExitStack() as stack:
        run = jr2.start_run("task", {"prompt": "true"})
        assert held.reached.wait(PATIENCE)
        url, answers = httpx.URL(jr2.url), []
        for _ in range(300):
            feed = stack.enter_context(socket.create_connection((url.host, url.port)))
            feed.sendall(b"GET /workflows/task/events HTTP/1.1\r\nhost: localhost\r\n\r\n")
            answers.append(feed.recv(12)[-3:])
        assert answers == [b"200"] * 64 + [b"429"] * 236
        jr2.connect()  # Its idle connection was closed to make room.
        held.release()
        assert summary_of(jr2, run) == "Done."
        assert summary_of(jr2, jr2.start_run("task", {"prompt": "cat a.txt"})).strip() == "one"


def test_renaming_the_instance_in_the_middle_of_a_turn_ends_no_run(top, model):
    model.add(held := Hold(Reply.call("bash", command="cat a.txt")))
    with serving(top, model) as jr2:
        run = jr2.start_run("task", {"prompt": "true"})
        assert held.reached.wait(PATIENCE)
        jr2.root = jr2.root.rename(top / "renamed")
        eventually(lambda: "was moved. Move it back" in jr2.log)
        assert jr2.status(run)["status"] == "active"
        assert jr2.stop() == 0, jr2.log
        jr2.start()
        held.release()
        assert summary_of(jr2, run).strip() == "one"
        assert not (top / "instance").exists()


def test_on_a_disk_that_something_else_filled_it_restarts_and_a_cancel_works(top, model):
    """The disk is mounted by a process that outlives each Orchestrator, and holds the whole Instance's state."""
    (disk := top / "instance/.jr2").mkdir(parents=True)
    mounted = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo && exec cat'
    argv = [need_tool("unshare"), "--map-root-user", "--mount", "sh", "-c", mounted, disk]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        inside = Path(f"/proc/{holder.pid}/root{top}/instance")
        under = [need_tool("nsenter"), f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        with serving(top, model, [*under, f"--wd={inside}"], seen_at=inside) as jr2:
            run = jr2.start_run("task", {"prompt": "true"})
            jr2.wait_gate(run)
            jr2.kill()
            subprocess.run(
                ["dd", "if=/dev/zero", f"of={inside}/.jr2/filler", "bs=4k"], capture_output=True, check=False
            )
            (inside / ".jr2/address.json").rename(inside / ".jr2/still-takes-room")
            jr2.start()
            assert jr2.cancel(run).status_code == 200
            assert jr2.status(run)["status"] == "cancelled"


def test_a_workspace_waits_while_the_user_has_no_process_to_spare(top, model):
    if os.getuid():
        pytest.skip("needs root, to be a user who has no other processes")
    with serving(top, model, [sys.executable, ordinary_user.__file__], owner=ordinary_user.NOBODY) as jr2:
        as_owner = [sys.executable, ordinary_user.__file__, need_tool("prlimit"), f"--pid={jr2.process.pid}"]
        subprocess.run([*as_owner, "--nproc=1:"], check=True)
        run = jr2.start_run("task", {"prompt": "cat a.txt"})
        eventually(lambda: "this machine is out of processes" in jr2.log, lambda: jr2.log)
        subprocess.run([*as_owner, "--nproc=1000:"], check=True)
        assert summary_of(jr2, run).strip() == "one"
