from functools import partial

import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Config, Dispatch, Machine, Secret, open_orchestrator, secret
from jr2_trio.actors import dispatch
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.wire import limits
from jr2_trio.wire.errors import NoAnswer, StoreError, Unavailable
from tests.counting import until
from tests.restarts import until_killed

from .one_effect import Leave, running


class Nap(BaseModel):
    seconds: float


callee = Machine("nap", context=Nap, input=Nap)
callee.state("napping").after(lambda nap: nap.seconds, to=callee.final("done", output={"rested": True}))


def machines(seconds, **options):
    return [running(Dispatch("go", workflow="nap", **options), {"seconds": seconds}), callee]


async def test_each_run_of_a_dispatch_knows_the_other(tmp_path, autojump_clock):
    async with until_killed(machines(60), tmp_path) as jr2:
        caller = await (await jr2.start("one")).wait()
        [started] = await jr2.runs(workflow="nap")
    assert caller.output == {"outcome": "started", "run": started.run_id}
    assert [(each.slot, each.run) for each in caller.dispatched] == [("go", started.run_id)]
    assert (started.dispatched_by.run, started.dispatched_by.depth) == (caller.run_id, 1)


async def test_a_run_that_dispatches_for_ever_lists_only_the_latest(tmp_path, autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "DISPATCHES", 2)
    watcher = Machine("watcher")
    calling, resting = watcher.state("calling"), watcher.state("resting")
    calling.invoke(Dispatch("go", workflow="nap"), input={"seconds": 1}).on_outcome(to=resting)
    resting.after(10, to=calling)
    async with until_killed([watcher, callee], tmp_path) as jr2:
        run = await jr2.start("watcher")
        await trio.sleep(35)
    async with until_killed([watcher, callee], tmp_path) as jr2:
        await trio.sleep(10)
        listed = [each.run for each in (await jr2.run(run.id).status()).dispatched]
        newest, before, *older = await jr2.runs(workflow="nap", status=None)
    assert (listed, len(older)) == ([before.run_id, newest.run_id], 3)


async def test_a_wait_outlasts_a_restart_and_gives_the_output(tmp_path, autojump_clock):
    async with until_killed(machines(60, wait=True), tmp_path) as jr2:
        run = await jr2.start("one")
        await trio.sleep(10)
    async with until_killed(machines(60, wait=True), tmp_path) as jr2:
        output = (await jr2.run(run.id).wait()).output
        [only] = await jr2.runs(workflow="nap", status=None)
    assert output == {"outcome": "settled", "run": only.run_id, "status": "done", "output": {"rested": True}}


async def test_a_restart_does_not_extend_the_timeout(tmp_path, autojump_clock):
    async with until_killed(machines(600, wait=True, timeout=30), tmp_path) as jr2:
        run = await jr2.start("one")
        await trio.sleep(20)
    async with until_killed(machines(600, wait=True, timeout=30), tmp_path) as jr2:
        assert (await jr2.run(run.id).wait()).output["status"] == "live"
    assert trio.current_time() == pytest.approx(30, abs=1)


@pytest.mark.parametrize("refusal", [Unavailable, NoAnswer, StoreError])
async def test_a_start_outlasts_a_store_that_fails_past_the_timeout(tmp_path, autojump_clock, monkeypatch, refusal):
    start_once = Orchestrator.start_once

    async def failing(*args, **options):
        if trio.current_time() < 100:
            raise refusal("the disk is full")
        return await start_once(*args, **options)

    monkeypatch.setattr(Orchestrator, "start_once", failing)
    async with until_killed(machines(60, timeout=30), tmp_path) as jr2:
        caller = await (await jr2.start("one")).wait()
        started = await jr2.runs(workflow="nap")
    assert [caller.output] == [{"outcome": "started", "run": run.run_id} for run in started]


async def test_cancelling_the_caller_leaves_the_callee_running(tmp_path, autojump_clock):
    async with until_killed(machines(60, wait=True), tmp_path) as jr2:
        run = await jr2.start("one")
        await trio.sleep(1)
        await run.cancel()
        [dispatched] = (await run.status()).dispatched
        assert (await jr2.run(dispatched.run).wait()).status == "done"


async def test_input_that_the_callee_refuses_is_an_outcome(tmp_path, autojump_clock):
    async with until_killed(machines("soon"), tmp_path) as jr2:
        output = (await (await jr2.start("one")).wait()).output
        assert await jr2.runs(workflow="nap", status=None) == []
    assert (output["outcome"], output["status"]) == ("refused", 400)
    assert "seconds" in output["report"][0]


async def test_a_foreign_wait_outlasts_a_restart_of_the_peer(tmp_path, monkeypatch):
    token, polls, ask = "the-token-of-the-peer", [], dispatch._Foreign._ask

    async def noting(self, order):
        answer = await ask(self, order)
        polls.extend([answer["outcome"]] if order.method == "GET" else [])
        return answer

    monkeypatch.setattr(dispatch._Foreign, "_ask", noting)
    monkeypatch.setattr(dispatch, "POLL_EVERY", 0.05)
    monkeypatch.setenv("PEER", token)
    gated = Machine("gated")
    waiting = gated.state("waiting")
    waiting.gate()
    waiting.on(Leave, to=gated.final("done", output={"left": True}))

    async def peer(port, task_status):
        with trio.CancelScope() as life:
            async with (
                open_orchestrator({"gated": gated}, store=tmp_path / "peer.db") as jr2,
                trio.open_nursery() as http,
            ):
                task_status.started((jr2, await http.start(partial(jr2.serve, token=token, port=port)), life))

    async with trio.open_nursery() as nursery:
        _, url, life = await nursery.start(peer, 0)
        caller = running(Dispatch("go", workflow="gated", wait=True, target={"url": url, "token": secret("PEER")}))
        config = Config(name="test", secrets=[Secret(name="PEER")])
        async with open_orchestrator({"one": caller}, store=tmp_path / "runs.db", config=config) as jr2:
            run = await jr2.start("one")
            await until(lambda: "response" in polls)
            life.cancel()
            await until(lambda: "unreachable" in polls and not nursery.child_tasks)
            again, _, life = await nursery.start(peer, int(url.rpartition(":")[2]))
            [callee] = await again.runs(status=None)
            await again.run(callee.run_id).send("waiting", Leave())
            output = (await run.wait()).output
        life.cancel()
    assert output == {"outcome": "settled", "run": callee.run_id, "status": "done", "output": {"left": True}}
