import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Dispatch, Machine
from tests.restarts import until_killed

from .one_effect import running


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
