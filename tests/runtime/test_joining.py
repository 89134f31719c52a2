"""Leaving a state stops all below it through its own scope, and what follows waits for the clean-up."""

import pytest
import trio
import trio.testing

from jr2_trio import Config, Event, Machine, RunLimit, effect, open_orchestrator
from jr2_trio.runtime.tree import Tree


class Leave(Event): ...


class Aside(Event): ...


@pytest.fixture
def log():
    return []


@pytest.fixture
def note(log):
    @effect
    async def note(what: str) -> None:
        log.append((what, trio.current_time()))

    return note


@pytest.fixture
def dig(log):
    @effect
    async def dig() -> None:
        log.append(("began", trio.current_time()))
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(5)
                log.append(("cleaned up", trio.current_time()))

    return dig


def running(name, slot, **options):
    machine = Machine(name)
    invocation = machine.state("running").invoke(slot, **options)
    (invocation.on_ok if isinstance(slot, Machine) else invocation.on_outcome)(to=machine.final("done"))
    return machine


@pytest.fixture
def deep(dig, note):
    machine = Machine("top")
    busy, after = machine.state("busy"), machine.state("after")
    busy.invoke(running("first", running("second", running("third", dig))))
    busy.gate(id="gate")
    busy.on(Leave, to=after)
    after.invoke(running("next", note, input="successor")).on_ok(to=machine.final("done"))
    return machine


async def leave(jr2, log):
    run = await jr2.start("top")
    await trio.sleep(1)
    assert log == [("began", 0)]
    await run.send("gate", Leave())
    await trio.sleep(10)


async def test_leaving_a_state_stops_three_levels_by_one_scope_and_the_successor_waits_for_their_clean_up(
    deep, log, tmp_path, autojump_clock, monkeypatch
):
    stopped, stop = [], Tree._stop
    monkeypatch.setattr(Tree, "_stop", lambda *given: (stopped.append(given[1].tasks[given[2]].name), stop(*given)))
    async with open_orchestrator({"top": deep}, store=tmp_path / "runs.db") as jr2:
        await leave(jr2, log)
    assert log == [("began", 0), ("cleaned up", 6), ("successor", 6)]
    assert [name for name in stopped if name.startswith("first")] == ["first"]


async def test_with_its_nurseries_flattened_the_tree_would_stop_nothing_below(
    deep, log, tmp_path, autojump_clock, monkeypatch
):
    def spawn_in_the_root(tree, branch, serial, task, work, given):
        branch.tasks[serial] = task
        tree._root.nursery.start_soon(work, task, given)

    monkeypatch.setattr(Tree, "_spawn", spawn_in_the_root)
    async with open_orchestrator({"top": deep}, store=tmp_path / "runs.db") as jr2:
        await leave(jr2, log)
    assert log[:2] == [("began", 0), ("successor", 1)]


async def test_the_run_answers_during_a_clean_up_and_says_what_it_awaits(deep, log, tmp_path, autojump_clock):
    async with open_orchestrator({"top": deep}, store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("top")
        await trio.sleep(1)
        await run.send("gate", Leave())
        await trio.sleep(1)
        status, tree = await run.status(), await jr2._orchestrator.tree(run.id)
        assert (status.value, status.stopping) == ("after", ["first"])
        assert [task.waits_on for task in tree.children] == ["its clean-up", "events"]
        await run.cancel()
        assert trio.current_time() == 2
        await run.wait()
    assert log == [("began", 0), ("cleaned up", 6)]


async def test_a_clean_up_in_one_region_holds_up_no_other(dig, note, log, tmp_path, autojump_clock):
    machine = Machine("top", parallel=True)
    machine.gate(id="gate")
    left, right = machine.state("left"), machine.state("right")
    busy, idle, noting = left.state("busy"), right.state("idle"), right.state("noting")
    busy.invoke(dig).on_outcome(to=(rested := left.state("rested")))
    busy.on(Leave, to=rested)
    idle.on(Aside, to=noting)
    noting.invoke(note, input="beside").on_outcome(to=idle)
    async with open_orchestrator({"top": machine}, store=tmp_path / "runs.db") as jr2:
        await leave_then_aside(await jr2.start("top"))
    assert log == [("began", 0), ("beside", 1), ("cleaned up", 6)]


async def leave_then_aside(run):
    await trio.sleep(1)
    await run.send("gate", Leave())
    await run.send("gate", Aside())
    await trio.sleep(10)


async def test_a_cancelled_runs_place_and_its_waiters_wait_for_its_clean_up(dig, log, tmp_path, autojump_clock):
    async def last_frame(run):
        async with run.watch() as frames:
            async for frame in frames:
                last = frame
        ends.append((last.data["status"], trio.current_time()))

    ends, config = [], Config(name="one", run_limits=[RunLimit(workflow="top", live=1)])
    async with open_orchestrator({"top": running("top", dig)}, store=tmp_path / "runs.db", config=config) as jr2:
        first, second = await jr2.start("top"), await jr2.start("top")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(last_frame, first)
            await trio.sleep(1)
            await first.cancel()
            nursery.start_soon(last_frame, first)
            ends.append(((await first.wait()).status, trio.current_time()))
        await trio.sleep(1)
        await second.cancel()
    assert ends == [("cancelled", 6)] * 3
    assert log[:3] == [("began", 0), ("cleaned up", 6), ("began", 6)]


async def test_a_successor_that_a_shutdown_finds_waiting_runs_after_the_restart(deep, log, tmp_path, autojump_clock):
    async with open_orchestrator({"top": deep}, store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("top")
        await trio.sleep(1)
        await run.send("gate", Leave())
        await trio.testing.wait_all_tasks_blocked()
    assert [what for what, _ in log] == ["began", "cleaned up"]
    async with open_orchestrator({"top": deep}, store=tmp_path / "runs.db") as jr2:
        await jr2.run(run.id).wait()
    assert [what for what, _ in log] == ["began", "cleaned up", "successor"]
