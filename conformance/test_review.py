"""What a person approved is what is pushed, and no work goes with its Workspace."""

import json
import os
import pty
import shlex
import subprocess

import pytest

from jr2_trio.testing.model import Hold, Reply

from .instances import TEMPLATE, git, write_origin
from .orchestrators import JR2, PATIENCE, eventually, segment

pytestmark = pytest.mark.long

FINISH = Reply.pick("finish", summary="Done.")


def bash(command):
    return Reply.call("bash", command=command)


def commit(name):
    return f"echo {name} > {name} && git add {name} && git commit --quiet --message {name}"


def answer(jr2, run, gate, type, **payload):
    path = f"/runs/{run}/gates/{segment(gate['gate'])}/events"
    return jr2.http.post(path, params={"opening": gate["opening"]}, json={"type": type, **payload})


def reopened(jr2, run, gate):
    return jr2.wait(run, lambda run: run["gates"] and run["gates"][0]["opening"] != gate["opening"])["gates"][0]


def fix_by_hand(jr2, run, script):
    done = jr2.cli("ssh", run, "--", "sh", "-c", f"cd /work/app/work && {script}")
    assert done.returncode == 0, done.stderr


def pushed(origin):
    return git(origin, "log", "--format=%s", "--all", "--not", "main").split()


def exported(jr2, run, folder, *flags):
    done = jr2.cli("export", run, str(folder), *flags)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def start(jr2, model, make_origin):
    def start(*replies):
        origin, url = make_origin({"README": "hello\n"})
        model.clear()
        model.add(*replies)
        given = {"repo": url, "prompt": "Work.", "branch": "work", "model": "anthropic/scripted"}
        return origin, jr2.start_run("task", given)

    return start


@pytest.mark.lengthy
def test_an_approval_of_an_earlier_round_or_an_earlier_commit_is_refused(jr2, start, tmp_path):
    late = f"setsid sh -c {shlex.quote('until test -e go; do sleep 0.05; done; ' + commit('late'))} >/dev/null 2>&1 &"
    origin, run = start(bash(commit("one")), FINISH, bash(f"{commit('two')}; {late}"), FINISH)
    first = jr2.wait_gate(run)
    shown = jr2.http.get(f"/runs/{run}/diff").json()
    assert shown["openings"] == {first["gate"]: first["opening"]}
    assert answer(jr2, run, first, "request_changes", notes="More.").status_code == 200

    second = reopened(jr2, run, first)
    stale = answer(jr2, run, first, "approve")
    assert (stale.status_code, stale.json()["opening"]) == (409, second["opening"])
    assert "request_changes" in stale.json()["error"]
    assert "the work has changed" in stale.json()["error"]
    since = jr2.http.get(f"/runs/{run}/diff", params={"since": second["previous"]["commits"]["app"]}).json()
    assert [file["path"] for file in since["files"]] == ["two"]

    fix_by_hand(jr2, run, f"touch go; sleep 0.5; rm go; {commit('fix')}")
    moved = answer(jr2, run, second, "approve")
    assert (moved.status_code, "the branch moved" in moved.json()["error"], pushed(origin)) == (409, True, [])

    read = jr2.cli("diff", run)
    assert "+fix\n" in read.stdout
    [approve] = [shlex.split(line) for line in read.stderr.splitlines() if "--event approve" in line]
    assert jr2.cli(*approve[1:]).returncode == 0
    ended = jr2.wait_ended(run)
    assert (ended["status"], "unpublished" in ended, pushed(origin)) == ("done", False, ["fix", "two", "one"])
    assert answer(jr2, run, second, "approve").status_code == 409

    checkpoints = jr2.http.get(f"/runs/{run}/checkpoints").json()
    assert {each["reason"] for each in checkpoints} == {"turn-start", "turn-end", "gate", "workspace-end"}
    round_one = next(each["step"] for each in checkpoints if each["reason"] == "gate")
    assert (
        git(exported(jr2, run, tmp_path / "then", "--at", str(round_one)), "rev-parse", "HEAD").strip()
        == shown["commit"]
    )


@pytest.mark.lengthy
def test_a_users_own_machine_pushes_what_was_shown_and_what_its_effects_added_or_nothing(jr2, make_origin):
    origin, url = make_origin({"README": "hello\n"})
    run = jr2.start_run("ship", {"repo": url})
    first = jr2.wait_gate(run)
    jr2.http.get(f"/runs/{run}/diff").raise_for_status()
    fix_by_hand(jr2, run, commit("unseen"))
    assert jr2.send(run, first["gate"], "ship").status_code == 200
    second = reopened(jr2, run, first)
    assert ("has since moved" in second["meta"]["outcomes"][0], pushed(origin)) == (True, [])

    # With no opening named, a terminal is shown the Gate again, and asked.
    for typed, code in ((b"n\n", 1), (b"y\n", 0)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        argv = [*JR2, "send", run, "--gate", second["gate"], "--event", "ship"]
        done = subprocess.run(argv, cwd=jr2.root, env=jr2.env, stdin=terminal, stderr=terminal, timeout=PATIENCE)
        assert (done.returncode, b"unseen" in os.read(keyboard, 65536)) == (code, True)
        os.close(terminal), os.close(keyboard)
    assert jr2.wait_ended(run)["status"] == "done"
    assert pushed(origin) == ["version", "version", "unseen", "work"]


def test_work_that_a_push_leaves_behind_is_asked_for_once_then_told_of_and_kept(jr2, model, start, tmp_path):
    script = f"{commit('one')} && git checkout -qb other && {commit('fix')} && echo new > new.py"
    origin, run = start(bash(script), FINISH, FINISH)
    gate = jr2.wait_gate(run)
    for told in (model.requests[-1].prompt, gate["meta"]["leftBehind"]):
        assert "uncommitted changes to new.py; commits on other" in told
    fix_by_hand(jr2, run, "echo mine > by-hand.txt")
    assert answer(jr2, run, gate, "approve").status_code == 200

    [left] = jr2.wait_ended(run)["unpublished"]
    assert (pushed(origin), left["commits"], left["files"], left["branches"]) == (["one"], 0, 2, ["other"])
    assert f"jr2 export {run[:8]}" in jr2.cli("status", run).stderr
    assert "Left behind by a push, on other" in jr2.cli("diff", run).stdout
    clone = exported(jr2, run, tmp_path / "clone")
    assert git(clone, "status", "--porcelain") == "?? by-hand.txt\n?? new.py\n"
    assert git(clone, "log", "--format=%s", "other").split() == ["fix", "one", "Begin"]


def test_a_cancel_in_mid_turn_says_what_is_unpublished_and_keeps_it(jr2, start, tmp_path):
    _, run = start(bash(f"{commit('one')} && echo draft > draft.txt"), held := Hold(FINISH))
    assert held.reached.wait(PATIENCE)
    [left] = jr2.cancel(run).json()["unpublished"]
    assert (left["commits"], left["files"]) == (1, 1)
    eventually(lambda: run not in jr2.cli("ls", "--json").stdout)
    clone = exported(jr2, run, tmp_path / "clone")
    assert [(clone / name).read_text() for name in ("one", "draft.txt")] == ["one\n", "draft\n"]


@pytest.mark.lengthy
def test_an_approval_of_no_commits_pushes_nothing(jr2, start):
    origin, run = start(FINISH)
    assert answer(jr2, run, jr2.wait_gate(run), "approve").status_code == 200
    assert jr2.wait_ended(run)["output"]["commit"] is None
    assert git(origin, "branch", "--format=%(refname:short)").split() == ["main"]


@pytest.mark.local
def test_retention_and_gc_spare_the_only_copy_of_some_work(serve, tmp_path):
    origin = write_origin(tmp_path / "app.git", {"README": "hello\n"})

    def config(more=""):
        return f"""\
from jr2_trio import Config, Git, GitCredential, Sandbox

git = Git(credentials=[GitCredential(match="{origin}")])
config = Config(name="w", git=git, {more})
"""

    def is_swept(run):
        jr2.restart()
        return jr2.http.get(f"/runs/{run}").status_code == 404

    jr2 = serve({"jr2_config.py": config(), "workflows/ship.py": TEMPLATE / "workflows/ship.py"})
    dropped, shipped = (jr2.start_run("ship", {"repo": str(origin)}) for _ in range(2))
    jr2.wait_gate(dropped)
    fix_by_hand(jr2, dropped, "truncate --size 600M data.bin")
    jr2.cli("send", dropped, "--event", "CANCEL")
    [left] = eventually(lambda: [each for each in jr2.status(dropped)["unpublished"] if "kept" in each])
    answer(jr2, shipped, jr2.wait_gate(shipped), "ship")
    assert "unpublished" not in jr2.wait_ended(shipped)

    brief = "retention=0.01, sandbox=Sandbox(keep_for=0.01)"
    (jr2.root / "jr2_config.py").write_text(config(brief))
    eventually(lambda: is_swept(shipped))
    assert jr2.cli("gc").returncode == 0
    assert [each["name"] for each in json.loads(jr2.cli("ls", "--json").stdout)] == [left["kept"]]
    assert git(exported(jr2, dropped, tmp_path / "clone"), "log", "--format=%s").split() == ["work", "Begin"]
    (jr2.root / "jr2_config.py").write_text(config(f"{brief}, keep_unpublished=0.01"))
    eventually(lambda: is_swept(dropped))


@pytest.mark.local
def test_a_backup_holds_the_work_and_a_sandbox_with_more_than_fits_is_kept(serve, tmp_path):
    origin = write_origin(tmp_path / "app.git", {"README": "hello\n"})
    config = f"""\
        from jr2_trio import Config, Git, GitCredential

        config = Config(name="w", git=Git(credentials=[GitCredential(match="{origin}")]))
    """
    jr2 = serve({"jr2_config.py": config, "workflows/ship.py": TEMPLATE / "workflows/ship.py"})
    run = jr2.start_run("ship", {"repo": str(origin)})
    jr2.wait_gate(run)
    fix_by_hand(jr2, run, "truncate --size 600M data.bin")
    told = jr2.cli("send", run, "--event", "CANCEL").stderr
    assert ("1 commit" in told, "jr2 export" in told) == (True, True)
    [left] = eventually(lambda: [each for each in jr2.status(run)["unpublished"] if "kept" in each])
    assert "past the limit" in left["problem"]
    assert [each["name"] for each in json.loads(jr2.cli("ls", "--json").stdout)] == [left["kept"]]

    live = jr2.start_run("ship", {"repo": str(origin)})
    jr2.wait_gate(live)
    assert jr2.cli("backup", str(tmp_path / "backup")).returncode == 0
    jr2.stop()
    (jr2.root / ".jr2").rename(tmp_path / "lost")
    (tmp_path / "backup").rename(jr2.root / ".jr2")
    jr2.start()
    assert git(exported(jr2, run, tmp_path / "clone"), "log", "--format=%s").split() == ["work", "Begin"]
    assert jr2.http.post("/runs/resume", json={"dryRun": True}).json()["lost"] == [live]
    assert f"jr2 fork {live[:8]}" in jr2.cli("resume", live).stderr
