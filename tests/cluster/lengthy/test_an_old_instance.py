"""The release deploys an Instance, and this code takes it over, and then gives it a hard time. These go in order."""

import contextlib
import os
import uuid
from types import SimpleNamespace

import pytest

from conformance.instances import git, write_files, write_origin
from conformance.orchestrators import HOST, PATIENCE, eventually
from jr2_trio.cluster import names
from jr2_trio.cluster.kube import kinds
from jr2_trio.testing.model import Hold, Reply, ScriptedModel
from tests.cluster.deployment import Deployment, cluster_section, unpack_release
from tests.git_servers import https_git

pytestmark = pytest.mark.cluster

CONFIG = """\
    from jr2_trio import Cluster, Config, Git, GitCredential, Sandbox

    config = Config(
        name="old",
        git=Git(credentials=[GitCredential(match={git.match!r}, token="GIT_TOKEN")]),
        ca_bundle={roots!r},
        sandbox=Sandbox(idle_timeout={idle_timeout!r}, resources={{"limits": {{"memory": "1Gi", "cpu": "500m"}}}}),
        cluster={cluster},
    )
"""
WORK = "echo fixed > README && git commit --quiet --all --message Fix"
FINISH = Reply.pick("finish", summary="Fixed.")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    repos = tmp_path_factory.mktemp("repos")
    with ScriptedModel(host=HOST) as model, https_git(repos, HOST) as server:
        origin = write_origin(repos / "app.git", {"README": "hello\n"})
        yield SimpleNamespace(model=model, git=server, origin=origin, url=f"{server.url}/app.git")


def configure(root, world, idle_timeout):
    config = CONFIG.format(
        git=world.git, roots=str(world.git.ca_bundle), idle_timeout=idle_timeout, cluster=cluster_section()
    )
    write_files(root, {"jr2_config.py": config})


@pytest.fixture(scope="module")
def jr2(world, tmp_path_factory):
    release, root = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("old") / "instance"
    path = unpack_release(release)
    write_files(root, {"workflows/task.py": release / "instance_template/workflows/task.py"})
    configure(root, world, "30m")
    env = {**world.model.env, "GIT_TOKEN": world.git.token, "PYTHONPATH": path}
    with contextlib.closing(Deployment(root, "old", env=env)) as deployment:
        deployment.start("--skip-provider-preflight")
        deployment.http.event_hooks = {}  # The release's answers need not fit today's reference.
        yield deployment
        deployment.env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        deployment.slow_cli("down", "--all", "--yes")


def start_task(jr2, world):
    branch = f"fix-{uuid.uuid4().hex[:6]}"
    return jr2.start_run("task", {"repo": world.url, "prompt": "Fix it.", "branch": branch}), branch


def approve(jr2, world, run, branch):
    gate, diff = jr2.wait_gate(run), jr2.http.get(f"/runs/{run}/diff").json()
    assert "+fixed" in diff["patch"], diff
    assert jr2.send(run, gate["gate"], "approve").status_code == 200
    ended = jr2.wait_ended(run)
    assert ended["status"] == "done", ended
    assert git(world.origin, "rev-parse", branch).strip() == diff["commit"]
    return diff


def test_up_keeps_a_run_at_its_gate_and_one_in_its_turn_and_moves_their_work_onto_volumes(jr2, world):
    world.model.add(Reply.call("bash", command=f"{WORK} && echo notes > notes.txt"), FINISH)
    waiting = start_task(jr2, world)
    jr2.wait_gate(waiting[0])
    world.model.add(Reply.call("bash", command=f"{WORK} && echo kept > ~/note"), cut := Hold(Reply(text="Unheard.")))
    working = start_task(jr2, world)
    assert cut.reached.wait(PATIENCE)
    assert jr2.sandbox_of(working[0]).spec.storage is None

    world.model.add(Reply.call("bash", command="cat ~/note"), FINISH)
    jr2.env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    assert jr2.up("--skip-provider-preflight").count("onto a volume") == 2
    cut.release()
    jr2.connect()

    jr2.wait_gate(working[0])
    last = world.model.requests[-1]
    assert (last.prompts[0].startswith("Fix it."), last.results[-1].strip()) == (True, "kept")
    assert jr2.sandbox_of(working[0]).spec.fence is not None
    assert "+notes" in approve(jr2, world, *waiting)["uncommitted"]
    approve(jr2, world, *working)
    eventually(lambda: not jr2.owned_by_sandboxes(), lambda: f"these to go: {jr2.owned_by_sandboxes()}")


def test_an_orchestrator_that_is_away_past_the_idle_timeout_finds_its_turn_where_it_was(jr2, world):
    configure(jr2.root, world, "20s")
    jr2.publish()
    world.model.add(Reply.call("bash", command=WORK), cut := Hold(Reply(text="Unheard.")), FINISH)
    run, branch = start_task(jr2, world)
    assert cut.reached.wait(PATIENCE)

    jr2.kill()
    assert "may be restarting" in (away := jr2.cli("status", run).stderr)
    assert "jr2 serve" not in away
    name = jr2.wait_resting(run).metadata.name
    cut.release()
    [operator] = jr2.admin.pods(names.SYSTEM_NAMESPACE, names.OPERATOR)
    log = jr2.admin.logs(names.SYSTEM_NAMESPACE, operator.metadata.name)
    assert f"old/{name} is Resting: its Lease was not renewed" in log
    jr2.start()
    approve(jr2, world, run, branch)


def test_twenty_runs_wait_for_review_on_a_small_node_while_another_works(jr2, world):
    configure(jr2.root, world, "30m")
    jr2.publish()
    world.model.add(*[Reply.call("bash", command=WORK) + FINISH] * 20)
    runs = [start_task(jr2, world) for _ in range(20)]
    eventually(lambda: len(jr2.http.get("/gates").json()) == 20, "twenty reviews", seconds=800)

    world.model.add(Reply.call("bash", command=WORK), working := Hold(FINISH))
    last = start_task(jr2, world)
    assert working.reached.wait(PATIENCE)
    for run, _ in runs:
        jr2.wait_resting(run)
        assert "+fixed" in jr2.http.get(f"/runs/{run}/diff").json()["patch"]
    pods = jr2.admin.items(kinds.POD, "old", labelSelector=names.SANDBOX_LABEL)
    assert [pod["metadata"]["name"] for pod in pods] == [jr2.sandbox_of(last[0]).metadata.name]
    working.release()
    approve(jr2, world, *last)
    approve(jr2, world, *runs[0])

    with jr2.admin.drained(only="nothing"):  # No pod could start, and none is needed to end a run that rests.
        name = jr2.sandbox_of(runs[1][0]).metadata.name
        assert jr2.cancel(runs[1][0]).status_code == 200
        eventually(lambda: not jr2.admin.get(kinds.SANDBOX, "old", name), "the Sandbox to go")
    assert "(18 live) and Workspaces (18)" in jr2.cli("down", stdin="n\n").stderr
