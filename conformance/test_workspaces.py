"""A Workspace's life, from outside: its Repos, each way that it ends, and the verbs that reach it."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from .instances import TEMPLATE, git, write_origin
from .orchestrators import JR2, eventually

pytestmark = pytest.mark.long

WORKBENCH = TEMPLATE / "workflows" / "workbench.py"
AGAIN = """\
    from jr2_trio import Machine

    from .workbench import Job, machine as workbench

    machine = Machine("again", input=Job, context=Job)
    trying = machine.state("trying")
    trying.invoke(workbench, input=lambda job: job).on_failure(to=trying, reenter=True)
"""


def instance(origin, sandbox=""):
    config = f"""\
        from jr2_trio import Config, Git, GitCredential, Sandbox

        config = Config(name="w", git=Git(credentials=[GitCredential(match="{origin}")]), sandbox=Sandbox({sandbox}))
    """
    return {"jr2_config.py": config, "workflows/workbench.py": WORKBENCH, "workflows/again.py": AGAIN}


def send(jr2, run, type, **payload):
    gate = jr2.wait_gate(run)
    assert jr2.send(run, gate["gate"], type, **payload).status_code == 200
    return gate


def printed(jr2, run, count):
    status = jr2.wait(run, lambda run: run["gates"] and len(run["gates"][0]["meta"]["printed"]) == count)
    return status["gates"][0]["meta"]["printed"][-1]


def sh(jr2, run, script):
    return printed(jr2, run, len(send(jr2, run, "run", script=script)["meta"]["printed"]) + 1)


def listed(jr2):
    return {each["runId"]: each for each in json.loads(jr2.cli("ls", "--json").stdout)}


@pytest.fixture
def origin(make_origin):
    return make_origin({"a.txt": "one\n"})


def test_git_fetch_in_a_sandbox_sees_a_new_commit_and_the_verbs_reach_the_sandbox(jr2, origin):
    path, url = origin
    run = jr2.start_run("workbench", {"repo": url, "branch": "fix/login"})
    jr2.wait_gate(run)
    commit = git(path, "commit-tree", "-p", "main", "-m", "Later", "main^{tree}").strip()
    git(path, "update-ref", "refs/heads/main", commit)
    assert sh(jr2, run, "git fetch --quiet; git rev-parse origin/main; pwd").split() == [commit, "/work/app/fix-login"]
    [repo] = [repo for repo in jr2.http.get("/repos").json()["repos"] if repo["url"] == url]
    assert (repo["bound"], any(node["synced"] for node in repo["nodes"])) == (False, True)

    name = listed(jr2)[run]["name"]

    def fetch(identity=repo["identity"]):
        return jr2.http.post(f"/sandboxes/{name}/fetch", json={"identity": identity})

    assert ("fetched" in fetch().json(), fetch("example.invalid/other").status_code) == (True, 404)
    path.rename(path.with_suffix(".moved"))
    assert fetch().json().keys() == {"stale", "asOf"}

    shell = jr2.cli("ssh", run[:8], "--", "sh", "-c", "cat /work/app/fix-login/a.txt; exit 3")
    assert (shell.returncode, shell.stdout) == (3, "one\n")
    assert jr2.cli("rm", name[:-1]).returncode == 1
    assert jr2.cli("rm", name).returncode == 0
    ended = jr2.wait_ended(run)
    assert (ended["status"], ended["output"]["reason"]) == ("failed", "lost: Deleted")


def test_a_body_that_ends_or_fails_or_is_cancelled_leaves_no_sandbox_unless_it_is_kept(jr2, origin):
    closed, failed, cancelled, kept = runs = [jr2.start_run("workbench", {"repo": origin[1]}) for _ in range(4)]
    for run in runs:
        jr2.wait_gate(run)
    jr2.cancel(kept, keep=True)
    jr2.cancel(cancelled)
    send(jr2, closed, "close")
    send(jr2, failed, "give_up")
    assert jr2.wait_ended(closed)["output"]["branch"] == f"jr2/{closed}"
    assert jr2.wait_ended(failed)["output"] == {"reason": "gave up", "detail": {"tries": 3}}
    eventually(lambda: cancelled not in listed(jr2))
    assert listed(jr2).keys() & set(runs) == {kept}
    assert jr2.cli("rm", listed(jr2)[kept]["name"]).returncode == 0


@pytest.mark.parametrize(
    ("input", "words"),
    [
        ({"repo": "/no/entry/admits/this.git"}, "must match an entry of git.credentials"),
        ({"repo": "--upload-pack=true"}, "is not a Repo url"),
        ({"branch": "two words"}, "git does not take 'two words' as a branch"),
    ],
)
def test_input_that_gives_no_sound_workspace_starts_no_run(jr2, origin, input, words):
    refused = jr2.http.post("/workflows/workbench/runs", json={"repo": origin[1], **input})
    assert (refused.status_code, words in refused.json()["error"]) == (400, True), refused.text


def test_a_repo_that_cannot_be_cloned_is_an_error_in_gits_words(jr2, origin):
    ended = jr2.wait_ended(jr2.start_run("workbench", {"repo": origin[1].replace(".git", "-missing.git")}))
    assert ended["status"] == "error"
    assert "fatal:" in ended["fault"]


@pytest.mark.local
def test_a_wait_for_room_is_shown_once_across_a_kill_and_files_outlast_the_processes(serve, tmp_path):
    origin = write_origin(tmp_path / "app.git", {"a.txt": "one\n"})
    jr2 = serve(instance(origin, "working=1, rest_after=0.2, keep_for=0.1"))
    first = jr2.start_run("workbench", {"repo": str(origin)})
    send(jr2, first, "run", script="echo kept > note; until [ -e go ]; do sleep 0.02; done; echo went")
    note = eventually(lambda: list(jr2.root.glob(".jr2/sandboxes/*/work/app/*/note")))[0]
    second, given_up = (jr2.start_run("workbench", {"repo": str(origin)}) for _ in range(2))
    [waiting] = jr2.wait(second, lambda run: run["waiting"])["waiting"]
    assert (waiting["child"], waiting["on"]) == ("", "quota")
    jr2.wait(given_up, lambda run: run["waiting"])
    jr2.cancel(given_up, keep=True)

    jr2.restart()
    assert jr2.status(second)["waiting"] == [waiting]
    note.with_name("go").touch()
    assert printed(jr2, first, 1) == "went\n"
    send(jr2, second, "close")
    jr2.wait_ended(second)
    with jr2.feed(f"/runs/{second}/events", last_event_id="0") as frames:
        shown = [(frame.event, frame.json()["since"]) for frame in frames if frame.event.startswith("plac")]
    assert shown == [("placing", waiting["since"]), ("placed", waiting["since"])]

    assert {run: each["phase"] for run, each in listed(jr2).items()} == {first: "idle"}
    jr2.restart()
    assert sh(jr2, first, "cat note") == "kept\n"
    assert "deleted the cache" not in jr2.cli("gc", "--repo-ttl", "0s").stderr
    jr2.cancel(first, keep=True)
    eventually(lambda: not os.listdir(jr2.root / ".jr2/sandboxes"))
    assert "nothing to delete" in jr2.cli("gc", "--repo-ttl", "0s").stderr  # An export of the note needs the cache.
    shutil.rmtree(jr2.root / ".jr2/checkpoints" / first)
    assert "would delete the cache" in jr2.cli("gc", "--repo-ttl", "0s", "--dry-run").stderr
    assert "deleted the cache" in jr2.cli("gc", "--repo-ttl", "0s").stderr
    assert jr2.http.get("/repos").json()["repos"] == []


@pytest.mark.local
def test_with_no_isolation_it_is_announced_and_a_workspace_entered_again_starts_clean(serve, tmp_path):
    origin = write_origin(tmp_path / "a b%/app.git", {"a.txt": "one\n"})
    jr2 = serve(instance(origin), flags=["--no-isolation"])
    assert "--no-isolation" in jr2.log
    run = jr2.start_run("again", {"repo": str(origin)})
    assert sh(jr2, run, "git fetch; touch stray; pwd").startswith(str(jr2.root))
    name = listed(jr2)[run]["name"]
    send(jr2, run, "give_up")
    assert sh(jr2, run, "ls") == "a.txt\n"
    assert listed(jr2)[run]["name"] == name


@pytest.mark.local
def test_a_shell_on_a_terminal_gets_a_terminal_of_its_own(jr2, origin):
    run = jr2.start_run("workbench", {"repo": origin[1]})
    jr2.wait_gate(run)
    ours, theirs = pty.openpty()
    inside = "test -t 0 && stat -L -c 'terminal %t:%T' /proc/self/fd/0; exit 4"
    argv = [*JR2, "ssh", run, "--", "sh", "-c", inside]
    code = subprocess.run(argv, cwd=jr2.root, env=jr2.env, stdin=theirs, stdout=theirs).returncode
    shown, device = os.read(ours, 1000).decode().strip(), os.fstat(theirs).st_rdev
    for descriptor in (ours, theirs):
        os.close(descriptor)
    jr2.cancel(run)
    assert (code, shown.startswith("terminal ")) == (4, True)
    assert shown != f"terminal {os.major(device):x}:{os.minor(device):x}"
