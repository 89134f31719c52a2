"""The pod of a Sandbox whose run has stopped, with the API server played by one resource and a virtual clock."""

import pytest
import trio

from jr2_trio.cli.down import unpushed_warning
from jr2_trio.cluster import names
from jr2_trio.cluster.backend.lifetime import Lifetimes

from .objects import sandbox


class Cluster:
    """Both the client and the watch."""

    def __init__(self):
        self.annotations, self.busy, self.waiting = {}, False, []
        self.lifetimes = Lifetimes(self, "app", self)

    def known(self, name):
        status = {"phase": "Ready", "podUID": "pod", "conditions": [condition("Started", "True")]}
        return sandbox(status, {"restAfter": "60s", "idleTimeout": "30m"}, annotations=self.annotations)

    def all(self):
        return [self.known("ws"), *self.waiting]

    async def patch(self, kind, namespace, name, changes):
        merged = self.annotations | changes["metadata"]["annotations"]
        self.annotations = {key: value for key, value in merged.items() if value is not None}

    async def is_busy(self, found):
        return self.busy

    async def hold(self, seconds):
        with trio.move_on_after(seconds):
            await self.lifetimes.hold_lease("ws", None)

    async def is_given_up_after(self, seconds):
        await trio.sleep(seconds)
        return names.GIVEN_UP in self.annotations


def condition(kind, status):
    return {"type": kind, "status": status, "reason": "Test"}


@pytest.fixture
async def cluster(nursery):
    cluster = Cluster()
    nursery.start_soon(cluster.lifetimes.give_up_idle_leases, cluster.is_busy)
    return cluster


async def test_the_lease_is_given_up_once_idle_and_a_resume_takes_it_back(cluster, autojump_clock):
    await cluster.hold(100)
    assert not await cluster.is_given_up_after(50)
    assert await cluster.is_given_up_after(20)
    await cluster.hold(100)
    assert not await cluster.is_given_up_after(0)


async def test_it_gives_way_to_a_workspace_that_waits_for_room_but_not_while_it_works(cluster, autojump_clock):
    cluster.busy, cluster.waiting = True, [sandbox({"conditions": [condition("Scheduled", "False")]})]
    await cluster.hold(1)
    assert not await cluster.is_given_up_after(10)
    cluster.busy = False
    async with cluster.lifetimes.used("ws", works=True):
        assert not await cluster.is_given_up_after(10)
    assert await cluster.is_given_up_after(10)


async def test_a_sandbox_that_an_earlier_orchestrator_held_is_left_for_its_run(cluster, autojump_clock):
    assert not await cluster.is_given_up_after(100)


def test_down_names_the_runs_whose_work_it_would_delete():
    assert unpushed_warning([]) is None
    warning = unpushed_warning([f"{number:08}-0000" for number in range(12)])
    assert "runs: 00000000, 00000001, " in warning
    assert "00000009 and 2 more. `jr2 export" in warning
