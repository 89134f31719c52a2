"""The operator and the Orchestrator's watch, on Sandbox resources that the tests write themselves."""

import contextlib
import dataclasses
from functools import partial

import httpx
import pytest
import trio

from conformance.orchestrators import PATIENCE, eventually
from jr2_trio.cluster import names
from jr2_trio.cluster.backend.sandboxes import ClusterSandboxes
from jr2_trio.cluster.backend.verdicts import start_failure
from jr2_trio.cluster.errors import ApiError
from jr2_trio.cluster.images.map import read_image_map
from jr2_trio.cluster.kube import kinds
from jr2_trio.cluster.kube.access import kubeconfig_access
from jr2_trio.cluster.kube.api import open_kube
from jr2_trio.cluster.kube.views import stamp, this_second
from jr2_trio.cluster.resources import SandboxResource

NOWHERE = {"image": "unused", "nodeSelector": {"no-such": "node"}}


@pytest.fixture
def make_sandbox(jr2):
    made = []

    def make(name, metadata=None, **spec):
        made.append(name)
        jr2.admin.create(kinds.SANDBOX, "live", kinds.SANDBOX.new(name, metadata=metadata, spec=NOWHERE | spec))

    yield make
    for name in made:
        jr2.admin.delete(kinds.SANDBOX, "live", name)


def wait_reason(jr2, name, condition, reason):
    def found():
        verdict = SandboxResource.model_validate(jr2.admin.get(kinds.SANDBOX, "live", name)).status.condition(condition)
        return verdict.reason == reason and verdict

    return eventually(found, f"{name} to be {reason}")


def test_a_sandbox_that_no_node_fits_shows_the_schedulers_words(jr2, make_sandbox):
    make_sandbox("unplaced")
    assert "node affinity/selector" in wait_reason(jr2, "unplaced", "Scheduled", "Unschedulable").message


def test_a_pod_that_the_cluster_refuses_shows_why(jr2, make_sandbox):
    make_sandbox("refused", priorityClassName="absent")
    assert "no PriorityClass with name absent" in wait_reason(jr2, "refused", "Scheduled", "PodRefused").message


def test_a_sandbox_that_asks_for_privileges_gets_no_pod(jr2, make_sandbox):
    make_sandbox("greedy", securityContext={"privileged": True})
    assert "securityContext.privileged" in wait_reason(jr2, "greedy", "Scheduled", "PodRefused").message
    assert jr2.admin.get(kinds.POD, "live", "greedy") is None


def test_a_lapsed_lease_stops_the_pod_and_keeps_the_volume_and_a_renewal_brings_a_pod(jr2, make_sandbox):
    make_sandbox("idle", {"annotations": {names.KEEPALIVE: "not a time"}}, idleTimeout="2s", storage={"size": "1Mi"})
    wait_reason(jr2, "idle", "Ready", "LeaseLapsed")
    eventually(lambda: not jr2.admin.get(kinds.POD, "live", "idle"), "its pod to go")
    assert jr2.admin.items(kinds.VOLUME_CLAIM, "live", labelSelector=f"{names.SANDBOX_LABEL}=idle")
    later = stamp(this_second().replace(year=this_second().year + 4))
    jr2.admin.patch(kinds.SANDBOX, "live", "idle", {"metadata": {"annotations": {names.KEEPALIVE: later}}})
    eventually(lambda: jr2.admin.get(kinds.POD, "live", "idle"), "another pod")


def test_a_pod_whose_fence_cannot_be_put_up_runs_nothing_and_says_why(jr2, make_sandbox):
    bare = jr2.admin.portal.call(read_image_map, jr2.admin.kube, "live").sandbox["bare"]
    make_sandbox("unfenced", image=bare, nodeSelector={}, fence={"image": bare})

    def failure():
        return start_failure(SandboxResource.model_validate(jr2.admin.get(kinds.SANDBOX, "live", "unfenced")).status)

    said = eventually(failure, "the fence to fail")
    assert ("nft: not found" in said, "Sandbox(enforce_egress=False)" in said) == (True, True), said


def test_a_pod_with_no_volume_that_is_deleted_while_the_operator_is_away_is_lost_and_not_made_again(jr2, make_sandbox):
    make_sandbox("orphan")
    wait_reason(jr2, "orphan", "Scheduled", "Unschedulable")
    jr2.admin.stop(names.SYSTEM_NAMESPACE, names.OPERATOR)
    jr2.admin.delete(kinds.POD, "live", "orphan")
    jr2.admin.resume(names.SYSTEM_NAMESPACE, names.OPERATOR)
    wait_reason(jr2, "orphan", "Lost", "PodDeleted")
    assert jr2.admin.get(kinds.POD, "live", "orphan") is None


class Wire:
    """A TCP relay to the API server, which a test can cut."""

    def __init__(self, server):
        self.server, self.turned_away = httpx.URL(server), 0
        self.is_cut, self.open = False, set()

    async def relay(self, near):
        if self.is_cut:
            self.turned_away += 1
            return

        async def copy(source, sink):
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in source:
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        async with (
            await trio.open_tcp_stream(self.server.host, self.server.port or 443) as far,
            trio.open_nursery() as nursery,
        ):
            self.open.add(nursery.cancel_scope)
            nursery.start_soon(copy, near, far)
            nursery.start_soon(copy, far, near)

    async def cut(self):
        """Return once the watch has tried in vain to come back."""
        self.is_cut, before = True, self.turned_away
        while self.open:
            self.open.pop().cancel()
        while self.turned_away < before + 2:  # noqa: ASYNC110
            await trio.sleep(0.05)


async def test_a_broken_watch_is_no_loss_and_misses_none(jr2, make_sandbox, nursery):
    await trio.to_thread.run_sync(make_sandbox, "watched")
    access = kubeconfig_access(None)
    wire, losses = Wire(access.server), []
    [listener] = await nursery.start(partial(trio.serve_tcp, wire.relay, 0, host="127.0.0.1"))
    relayed = dataclasses.replace(
        access,
        server=f"https://127.0.0.1:{listener.socket.getsockname()[1]}",
        server_name=access.server_name or wire.server.host,
    )

    async def ignore(wait):
        pass

    async def watch():
        losses.append(await sandboxes.wait_lost("watched", ignore))
        watching.cancel_scope.cancel()

    with trio.fail_after(PATIENCE):
        async with open_kube(relayed) as kube, trio.open_nursery() as watching:
            sandboxes = ClusterSandboxes(kube, "live", b"key", watching)
            watching.start_soon(watch)
            while not sandboxes._watch.known("watched"):  # noqa: ASYNC110
                await trio.sleep(0.05)
            await wire.cut()
            await trio.to_thread.run_sync(jr2.admin.delete, kinds.SANDBOX, "live", "watched")
            await wire.cut()
            assert losses == []
            wire.is_cut = False
    assert [loss.reason for loss in losses] == ["Deleted"]


async def test_a_watch_from_too_old_a_version_fails_inside_its_200(jr2):
    async with open_kube(kubeconfig_access(None)) as kube:
        with trio.fail_after(PATIENCE), pytest.raises(ApiError) as refusal:
            await kube.watch(kinds.SANDBOX.path("live"), {"resourceVersion": "1"}, lambda event: None)
    assert refusal.value.status == 410
