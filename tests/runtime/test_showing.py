"""What the feed of a run with many children shows."""

import pytest
import trio

from jr2_trio import Event, Machine, emit, open_orchestrator, spawn
from jr2_trio.wire import limits

STEPS = 20


class Move(Event): ...


def family(size):
    child = Machine("child")
    here, there = child.state("here"), child.state("there")
    here.gate()
    here.on(Move, to=there, do=lambda _, move: emit(move))
    parent = Machine("parent")
    parent.spawns(child)
    parent.state("minding").on_entry(lambda _: [spawn(child, id=f"c{number}") for number in range(size)])
    return {"parent": parent}


def moved(frame):
    return sum(child["value"] == "there" for child in frame.data["children"])


@pytest.mark.parametrize(
    ("children", "shown"),
    [(limits.UNPACED_MACHINES - 1, list(range(STEPS + 1))), (limits.UNPACED_MACHINES, [0, 1, STEPS])],
)
async def test_a_large_run_skips_statuses_but_not_its_latest_nor_any_emit(tmp_path, autojump_clock, children, shown):
    async with open_orchestrator(family(children), store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("parent")
        async with run.watch() as feed:
            for number in range(STEPS):
                await run.send(f"c{number}.here", Move())
            await trio.sleep(1)
            await run.cancel()
            *frames, last = [frame async for frame in feed]
    assert [moved(frame) for frame in frames if frame.event == "status"] == shown
    assert sum(frame.event == "emit" for frame in frames) == STEPS
    assert [frame.id for frame in frames] == sorted(frame.id for frame in frames)
    assert last.data["status"] == "cancelled"


async def test_a_large_runs_last_status_does_not_wait_for_its_pause(tmp_path, autojump_clock):
    async with open_orchestrator(family(limits.UNPACED_MACHINES), store=tmp_path / "runs.db") as jr2:
        run, began = await jr2.start("parent"), trio.current_time()
        async with run.watch() as feed:
            for number in range(2):
                await run.send(f"c{number}.here", Move())
            await run.cancel()
            statuses = [frame.data["status"] async for frame in feed if frame.event == "status"]
        assert (statuses, trio.current_time()) == (["active", "active", "cancelled"], began)
