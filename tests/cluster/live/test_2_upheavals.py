"""A Workspace outlives its pods, and has one only while it needs one."""

from conformance.instances import git
from conformance.orchestrators import PATIENCE, eventually
from jr2_trio.cluster import names
from jr2_trio.cluster.kube import kinds
from jr2_trio.testing.model import Hold, Reply
from tests.cluster.deployment import signed_in

from .conftest import FIX, PROJECT


def test_a_drain_in_the_turn_and_another_at_the_gate_end_in_the_right_push(jr2, world, make_origin):
    origin, url = make_origin(PROJECT)
    world.model.add(
        Reply.call("bash", command=f"{FIX} && echo uncommitted > notes"),
        cut := Hold(Reply(text="Nobody hears this.")),
        Reply.call("bash", command="cat notes"),
        Reply.pick("finish", summary="It adds now."),
    )
    run = jr2.start_run("fix", {"repo": url, "prompt": "Make the tests pass."})
    assert cut.reached.wait(PATIENCE), jr2.status(run)

    with jr2.admin.drained():
        cut.release()
    jr2.admin.wait_ready("live", names.ORCHESTRATOR)
    jr2.connect()
    gate = jr2.wait_gate(run)
    last = world.model.requests[-1]
    assert (last.prompts[0], "restarted" in last.prompts[-1]) == ("Make the tests pass.", True)
    assert "uncommitted" in last.results[-1]
    reviewed = jr2.http.get(f"/runs/{run}/diff").json()

    with jr2.admin.drained(only=jr2.sandbox_of(run).metadata.name):
        [wait] = jr2.wait(run, lambda run: run.get("waiting"))["waiting"]
        assert "unschedulable" in wait["message"]
        assert jr2.http.get(f"/runs/{run}/diff").json() == reviewed
        assert jr2.send(run, gate["gate"], "approve").status_code == 200
    ended = jr2.wait_ended(run)
    assert ended["status"] == "done", ended
    assert git(origin, "rev-parse", ended["output"]["branch"]).strip() == reviewed["commit"]
    assert "+    return a + b" in reviewed["patch"]
    eventually(lambda: not jr2.owned_by_sandboxes(), lambda: f"these to go: {jr2.owned_by_sandboxes()}")


def test_a_workspace_rests_wakes_and_is_evicted_and_is_lost_only_with_its_volume(
    jr2, world, make_origin, start_bench, tmp_path
):
    """Its image has a user and a home of its own."""
    with start_bench("homely", {"repo": make_origin({"README": "hello\n"})[1]}) as bench:
        assert bench.sh("echo work > note; echo home > ~/note; echo tmp > /tmp/note; echo $HOME") == "0: /home/own"
        with jr2.wanting_room():
            jr2.wait_resting(bench.run)
        assert "+work" in jr2.http.get(f"/runs/{bench.run}/diff").json()["uncommitted"]
        assert "Resting" in jr2.cli("ls").stdout
        assert jr2.admin.get(kinds.POD, "live", bench.name) is None

        assert jr2.cli("ssh", bench.name, "--", "sh", "-c", "cat ~/note /tmp/note").stdout == "home\ntmp\n"
        said = bench.start("echo begun >> note; echo again >> ~/note; echo $((6 * 7)); sleep 600")
        with jr2.feed(f"/runs/{bench.run}/events", last_event_id="0") as frames:
            assert any('"42\\n"' in frame.data for frame in frames)
        jr2.admin.evict("live", bench.name)
        assert said().startswith("unknown")
        assert bench.sh("cat note ~/note").split() == ["0:", "work", "begun", "home", "again"]

        assert "+begun" in jr2.http.get(f"/runs/{bench.run}/diff").json()["uncommitted"]
        [claim] = jr2.admin.items(kinds.VOLUME_CLAIM, "live", labelSelector=f"{names.SANDBOX_LABEL}={bench.name}")
        jr2.admin.delete(kinds.VOLUME_CLAIM, "live", claim["metadata"]["name"])
        assert jr2.wait_ended(bench.run)["output"] == {"loss": "VolumeDeleted"}
    exported = jr2.cli("export", bench.run, str(tmp_path / "clone"), env=signed_in(world.git))
    assert exported.returncode == 0, exported.stderr
    assert (tmp_path / "clone" / "note").read_text() == "work\nbegun\n"
