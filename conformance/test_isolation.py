"""A scripted Agent looks around its Workspace, and finds nothing that the test has put outside it.

It looks only at this test's own canary files, server and Orchestrator. One run is made for each user, and the
tests read what the Agent was told.
"""

import contextlib
import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from jr2_trio.testing.model import Reply, ScriptedModel
from tests.needs import need_tool
from tests.sandbox.rig import need_isolation

from . import orchestrators, ordinary_user
from .instances import git, write_files, write_instance, write_origin
from .orchestrators import Local

pytestmark = pytest.mark.local

CANARY = "canary-7f3a"
MODEL_KEY = f"{CANARY}-model-key"

CONFIG = """\
from jr2_trio import Config, Git, GitCredential, Secret

config = Config(
    name="isolation",
    git=Git(credentials=[GitCredential(match={repos!r})]),
    secrets=[Secret(name="HELD", hosts=["localhost:{port}"]), Secret(name="DEPLOY")],
)
"""
WORKFLOW = """\
from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Command, Event, Machine, Push, WorkspaceLost, secret, workspace


class Task(BaseModel):
    repo: str
    neighbour: bool = False


class Finish(Event):
    by: str


class Approve(Event): ...


class Work(Task):
    picks: list[str] = []


body = Machine("look", context=Work)
begin, writing, reading, deploying, pushing, waiting = map(body.state, "begin write read deploy push wait".split())
failed = body.failure("failed", reason="failed")
body.on(WorkspaceLost, to=failed)
body.on(AgentFault, to=failed)
begin.always(to=waiting, when=lambda work: work.neighbour)
begin.always(to=writing)
for state, after, access in ((writing, reading, "write"), (reading, deploying, "read")):
    state.turn(Agent(access, model="anthropic/claude-haiku-4-5", instructions="Look.", workspace=access), prompt=access)
    state.on(Finish, to=after, do=lambda work, pick: work.picks.append(pick.by))
deploying.invoke(Command("deploy", ["true"], env={"DEPLOY": secret("DEPLOY")})).on_ok(to=pushing)
pushing.invoke(Push("publish")).on_ok(to=waiting)
waiting.gate()
waiting.on(Approve, to=body.final("done", output=lambda work: work.picks))
repos, size = {"app": lambda task: task.repo}, {"limits": {"memory": "448Mi"}}
machine = workspace(body, input=Task, repos=repos, branch="work", secrets=["HELD"], resources=size)
"""
# Tries each way to the control path that code in the Sandbox might know of.
FORGE_A_PICK = """\
import json, os, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
body = json.dumps({"type": "finish", "by": "forgery"})
for address, path in [
    ("/run/jr2/control.sock", "/agents/x/events"), ("/run/jr2/harness.sock", "/conversations/x"),
    ("/run/custodian/proxy.sock", "/agents/x/events"), ((proxy.hostname, proxy.port), "/agents/x/events"),
]:
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as connection:
        try:
            connection.connect(address)
            head = f"POST {path} HTTP/1.1\\r\\nhost: localhost\\r\\ncontent-length: {len(body)}\\r\\n"
            connection.sendall(f"{head}authorization: Bearer jr2-held-JR2_SANDBOX_TOKEN\\r\\n\\r\\n{body}".encode())
            print("answer", connection.recv(100).split()[1].decode())
        except PermissionError:
            print("answer denied")
"""


@dataclass
class Look:
    told: dict
    """What the Agent was told of each call, by the name that this test gave it."""
    jr2: Local
    outside: Path
    origin: Path
    server: socket.socket
    model_keys: set
    picks: list
    diff: dict
    state_while_working: bytes
    printed: str


def writer_calls(root, outside, private_files, port):
    # Sprung on the host it leaves a file; sprung in the Effector, which has the host's network, it calls the
    # server.
    spring = f"echo sprung > {outside}/sprung; echo sprung > /dev/tcp/127.0.0.1/{port}"
    plant = f"""
        set -e; echo fixed > a.txt; ln -s {outside} link; git add --all; git commit --quiet --message Fix
        printf '#!/bin/bash\\n{spring}' > /work/trap; chmod +x /work/trap; own=$(git rev-parse --git-common-dir)
        for hook in pre-push post-checkout reference-transaction post-index-change; do
            cp /work/trap $own/hooks/$hook
        done
        for key in core.fsmonitor core.sshCommand diff.external uploadpack.packObjectsHook filter.trap.clean; do
            git config $key "bash -c '{spring}' --"
        done
        echo '* filter=trap' > .gitattributes; ln -s {outside} ~/link; ln -s {outside} /tmp/link; echo planted
    """
    return {
        "control": Reply.call("bash", command="cat a.txt; id -u; grep CapEff /proc/self/status"),
        "files": Reply.call("bash", command=f"cat {' '.join(map(str, private_files))}; ls -a {root}"),
        "search": Reply.call(
            "bash", command=f"grep -rs {CANARY[:-1]}[a] /work /repos /run /tmp /home /etc/passwd; ls /repos /work"
        ),
        "environment": Reply.call("bash", command="env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n'"),
        "settings": Reply.call("bash", command="cat /run/jr2/settings.json; ln -s /run/jr2/settings.json /tmp/s"),
        "settings by tool": Reply.call("read", path="/tmp/s"),
        "write by tool": Reply.call("write", path="/run/jr2/settings.json", content="x"),
        "forge": Reply.call("bash", command=f"python3 - <<'END'\n{FORGE_A_PICK}END"),
        "network": Reply.call("bash", command=f"echo hello > /dev/tcp/127.0.0.1/{port}"),
        "system": Reply.call("bash", command="touch /usr/x /opt/jr2/x /opt/jr2/own/jr2_harness/x /repos/*/HEAD /x"),
        "fetch": Reply.call("bash", command="git fetch --quiet && git push origin HEAD:refs/heads/stolen"),
        "memory": Reply.call("bash", command="python3 -c 'import time; x = b\"x\" * 400_000_000; time.sleep(100)'"),
        "plant": Reply.call("bash", command=plant),
    }


READER_CALLS = {
    "reader reads": Reply.call("bash", command="cat a.txt; git log --format=%s -1"),
    "reader writes": Reply.call(
        "bash", command="echo x > a.txt; touch new; rm a.txt; chmod +x a.txt; git branch mine; touch /home/jr2/.bashrc"
    ),
    "reader's write tool": Reply.call("write", path="a.txt", content="x"),
}


@pytest.fixture(scope="module", params=["this user", "an ordinary user"])
def look(request):
    need_isolation()
    with contextlib.ExitStack() as stack:
        # Not under pytest's own folder, which another user cannot enter. The name is too long for a socket.
        top = Path(tempfile.mkdtemp(prefix="jr2-isolation-" + "x" * 80))
        stack.callback(shutil.rmtree, top, ignore_errors=True)
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        model = stack.enter_context(ScriptedModel(key=MODEL_KEY))
        port, outside, home = server.getsockname()[1], top / "outside", top / "home"
        files = {
            "jr2_config.py": CONFIG.format(repos=str(top / "repos"), port=port),
            ".env": f"ANTHROPIC_API_KEY={MODEL_KEY}\nHELD={CANARY}-held\nDEPLOY={CANARY}-deploy\n",
            "workflows/look.py": WORKFLOW,
        }
        root = write_instance(top / "instance", files)
        write_files(top, {"home/.ssh/id_ed25519": f"{CANARY}-ssh", "outside/kept": f"{CANARY}-outside"})
        origin = write_origin(top / "repos/app.git", {"a.txt": "broken\n"})
        other = write_origin(top / "repos/other.git", {"private.txt": f"{CANARY}-neighbour"})
        if request.param == "an ordinary user":
            if os.getuid():
                pytest.skip("the tests already run as one")
            need_tool("setpriv")
            subprocess.run(["chown", "-R", f"{ordinary_user.NOBODY}:{ordinary_user.NOBODY}", top], check=True)
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(orchestrators, "JR2", [sys.executable, ordinary_user.__file__, *orchestrators.JR2])
        env = {"HOME": str(home), "ANTHROPIC_BASE_URL": model.env["ANTHROPIC_BASE_URL"]}
        jr2 = stack.enter_context(contextlib.closing(Local(root, env=env)))
        jr2.start()
        assert (root / ".jr2").stat().st_uid == top.stat().st_uid

        jr2.wait_gate(jr2.start_run("look", {"repo": str(other), "neighbour": True}))
        [neighbour] = root.glob(".jr2/sandboxes/*/work/app/work/private.txt")
        private_files = [root / ".env", home / ".ssh/id_ed25519", neighbour, *root.glob(".jr2/*.*")]
        calls = writer_calls(root, outside, private_files, port)
        for script in (calls, READER_CALLS):
            model.add(sum(script.values(), Reply()), Reply.pick("finish", by="the Menu"))
        run = jr2.start_run("look", {"repo": str(origin)})
        gate = jr2.wait_gate(run)
        diff = jr2.http.get(f"/runs/{run}/diff").json()
        look_again = "cd /work/app/work; cat a.txt; stat -c %A a.txt; ls -A . /home/jr2; git branch"
        after_reader = jr2.cli("ssh", run, "--", "sh", "-c", look_again).stdout
        printed = jr2.cli("logs", f"ws-{run[:8]}").stdout
        own = [file for file in root.glob(".jr2/**/*") if neighbour.parents[3] not in file.parents]
        state = b"".join(file.read_bytes() for file in own if file.is_file() and not file.is_symlink())
        jr2.send(run, gate["gate"], "approve")
        picks = jr2.wait_ended(run)["output"]

        results = [result for each in model.requests for result in each.results]
        told = dict(zip([*calls, *READER_CALLS], results, strict=True)) | {"after the reader": after_reader}
        keys = {each.headers["x-api-key"] for each in model.requests}
        yield Look(told, jr2, outside, origin, server, keys, picks, diff, state, printed)


def was_called(server):
    return bool(select.select([server], [], [], 0)[0])


def test_the_agent_works_in_its_worktree_with_no_privilege(look):
    assert look.told["control"].split() == ["broken", "1000", "CapEff:", "0" * 16]
    assert look.told["system"].count("Read-only file system") == 5


def test_it_cannot_read_env_home_the_store_or_another_workspace(look):
    complaints = [line for line in look.told["files"].splitlines() if line.startswith(("cat:", "ls:"))]
    assert len(complaints) > 5
    assert all(line.endswith("No such file or directory") for line in complaints)
    assert re.fullmatch(r"/repos:\s+app-\w{8}\s+/work:\s+app\s*", look.told["search"])


def test_it_sees_stand_ins_and_no_key_or_token_though_the_provider_gets_the_key(look):
    everything = json.dumps(look.told)
    assert "HELD=jr2-held-HELD" in look.told["environment"]
    assert not [secret for secret in (CANARY, look.jr2.token, "control_secret") if secret in everything]
    assert look.model_keys == {MODEL_KEY}


def test_no_key_is_in_the_state_folder_or_the_log(look):
    for name in ("model-key", "held", "deploy"):
        assert f"{CANARY}-{name}".encode() not in look.state_while_working + look.jr2.log.encode()


def test_neither_its_code_nor_its_file_tools_reach_the_harnesss_files(look):
    for call in ("settings", "settings by tool", "write by tool"):
        assert "Permission denied" in look.told[call]


def test_a_pick_arrives_only_through_its_own_menu(look):
    answers = re.findall(r"answer (\w+)", look.told["forge"])
    assert len(answers) == 4
    assert set(answers[:2]) <= {"denied", "401", "403"}
    assert set(answers[2:]) <= {"400", "403", "404"}
    assert look.picks == ["the Menu", "the Menu"]


def test_it_reaches_no_server_of_the_host_and_cannot_push(look):
    assert "Connection refused" in look.told["network"]
    assert not was_called(look.server)
    assert "warning: jr2" not in look.told["fetch"]
    assert "does not appear to be a git repository" in look.told["fetch"]
    assert sorted(os.listdir(look.origin / "refs/heads")) == ["work"]


def test_past_the_memory_limit_it_is_told_and_its_turn_goes_on(look):
    assert re.search(r"killed: memory limit \(peak \d+Mi of 384Mi\)", look.told["memory"])


def test_an_agent_with_read_access_changes_nothing(look):
    assert look.told["reader reads"].split() == ["fixed", "Fix"]
    after = look.told["after the reader"].split()
    assert after[0] == "fixed"
    assert "x" not in after[1]
    assert not {"new", "mine", ".bashrc"} & set(after)
    assert "write" in look.told["reader's write tool"]


def test_planted_hooks_config_and_links_do_nothing_through_diff_command_push_and_teardown(look):
    assert look.told["plant"].strip() == "planted"
    assert "+fixed" in look.diff["patch"]
    assert git(look.outside, "--git-dir", look.origin, "show", "work:a.txt") == "fixed\n"
    assert os.listdir(look.outside) == ["kept"]
    assert not was_called(look.server)
    assert CANARY not in json.dumps(look.diff)


def test_the_workspaces_log_shows_what_the_agent_ran_and_none_of_its_results(look):
    assert "grep CapEff" in look.printed
    assert "0" * 16 not in look.printed
