import pytest
import trio

from jr2_harness.protocol.effects import CommandOrder, SecretVariable
from tests.counting import until
from tests.git_servers import git


def commit(repo, text):
    (repo / "version").write_text(text)
    git(repo, "add", ".")
    git(repo, "commit", "-m", text)
    return git(repo, "rev-parse", "HEAD")


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "-b", "work", "repo")
    commit(tmp_path / "repo", "one")
    return tmp_path / "repo"


def order(repo, script, **options):
    env = {"T": SecretVariable(secret="TOKEN"), "F": SecretVariable(secret="TOKEN", as_path=True)}
    defaults = {"env": env, "worktree": str(repo), "branch": "work", "timeout": 120, "tail": 4096}
    return CommandOrder(argv=["sh", "-c", script], **{**defaults, **options})


async def test_it_gets_its_secrets_and_its_output_is_scrubbed(effector, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    script = 'echo "$T"; cat "$F"; printf %s "$T" | base64; echo "${INHERITED-no}"; exit 3'
    outcome = await effector.run(order(repo, script))
    assert outcome == {"outcome": "exited", "code": 3, "tail": "[secret:TOKEN]\n" * 3 + "no\n"}
    assert list((tmp_path / "scratch").iterdir()) == []


async def test_it_runs_in_the_pinned_commit_and_says_that_work_was_left_out(effector, repo, tmp_path):
    first = git(repo, "rev-parse", "HEAD")
    tip = commit(repo, "two")
    (repo / "version").write_text("not committed")
    git(repo, "config", "core.fsmonitor", f"echo > {tmp_path}/planted")
    for sha, pinned, text in (first, first, "one"), (None, tip, "two"):
        job = effector.job()
        await job.start(order(repo, "cat version", sha=sha))
        assert await job.outcome() == {"outcome": "exited", "code": 0, "tail": text, "dirty": True}
        assert (await job.progress()).pinned == pinned
    assert not (tmp_path / "planted").exists()


async def test_a_commit_that_does_not_exist_runs_nothing(effector, repo):
    outcome = await effector.run(order(repo, "echo ran", sha="f" * 40))
    assert outcome["code"] == 127
    assert outcome["tail"].startswith("not started")


async def test_it_reaches_neither_the_worktree_nor_tmp(effector, repo, tmp_path):
    script = f"cat {repo}/version; echo x > {tmp_path}/out; ls {tmp_path}/scratch; cd; echo ok > a; cat a"
    tail = (await effector.run(order(repo, script)))["tail"]
    assert tail.count("Permission denied") == 3
    assert tail.endswith("ok\n")


async def test_a_descendant_that_left_the_session_is_dead_before_the_outcome(effector, repo):
    script = "setsid sh -c 'echo $$ > pid; exec sleep 300' & until [ -s pid ]; do sleep 0.01; done; cat pid"
    outcome = await effector.run(order(repo, script))
    assert outcome["code"] == 0
    assert not await trio.Path(f"/proc/{int(outcome['tail'])}").exists()


async def test_a_stop_sends_sigterm_first(effector, repo, tmp_path):
    job = effector.job()
    await job.start(order(repo, "trap 'echo tidied; exit 9' TERM; : > began; while :; do sleep 0.05; done"))
    await until(lambda: list(tmp_path.glob("scratch/*/checkout/began")))
    await job.stop()
    outcome = await job.outcome()
    assert (outcome["code"], outcome["tail"].endswith("tidied\n")) == (9, True)


async def test_a_signal_and_a_timeout_are_told_apart(effector, repo):
    assert (await effector.run(order(repo, "kill -USR1 $$")))["signal"] == "SIGUSR1"
    assert (await effector.run(order(repo, "sleep 300", timeout=1)))["outcome"] == "timeout"
