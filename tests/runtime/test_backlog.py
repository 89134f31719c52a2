"""A boot serves first, and restores parked runs on demand and behind."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from jr2_trio import Config, Machine, RunLimit, effect, open_orchestrator
from jr2_trio.runtime import runs
from jr2_trio.store.database import Store
from jr2_trio.wire.errors import Unavailable

from .machines import Close, Note, notebook


@pytest.fixture
def backlog(monkeypatch, read=Store.live_runs):
    """A boot restores no parked run, and the first page of them is read but held back until this is set."""
    goes_on = trio.Event()

    async def slowly(*arguments):
        page = await read(*arguments)
        await goes_on.wait()
        return page

    monkeypatch.setattr(runs, "RESTORED_AT_BOOT", 0)
    monkeypatch.setattr(runs, "RESTORED_AT_ONCE", 2)
    monkeypatch.setattr(Store, "live_runs", slowly)
    return goes_on


@pytest.fixture
def boot(tmp_path):
    def opened(machine=None, **options):
        workflows = {"w": machine or notebook()}
        return open_orchestrator(workflows, store=tmp_path / "runs.db", on_drift="hold", **options)

    return opened


async def park(opening, count):
    async with opening as jr2:
        return [(await jr2.start("w")).id for _ in range(count)]


async def test_a_run_that_is_answered_before_its_turn_is_not_brought_back_by_the_restore(boot, backlog, autojump_clock):
    ids = await park(boot(), 5)
    async with boot() as jr2:
        await wait_all_tasks_blocked()
        await jr2.run(ids[0]).send("open", Note(text="early"))
        await jr2.run(ids[0]).send("open", Close())
        assert (await jr2.run(ids[0]).wait()).output == ["early"]
        await jr2.run(ids[1]).cancel()
        assert [gate.gate for gate in (await jr2.run(ids[4]).status()).gates] == ["open"]
        assert len(await jr2.runs()) == 3
        await wait_all_tasks_blocked()
        backlog.set()
        assert [gate.run_id for gate in await jr2.gates()] == ids[2:]


async def test_a_timer_that_came_due_fires_with_no_request(boot, backlog, autojump_clock):
    machine = Machine("reminder")
    machine.state("waiting").after(60, to=machine.final("done"))
    await park(boot(machine), 3)
    await trio.sleep(100)
    backlog.set()
    async with boot(machine) as jr2:
        await trio.sleep(1)
        assert len(await jr2.runs(status="done")) == 3


async def test_a_run_with_work_under_way_does_not_wait_behind_the_parked(boot, backlog, autojump_clock):
    calls = []

    @effect(idempotent=True)
    async def work() -> None:
        calls.append("work")
        await trio.sleep(5)

    machine = Machine("worker")
    machine.state("working").invoke(work).on_outcome(to=machine.final("done"))
    with trio.CancelScope() as life:
        async with boot(machine) as jr2:
            await jr2.start("w")
            await trio.sleep(1)
            life.cancel()
    async with boot(machine):
        await trio.sleep(1)
        assert calls == ["work", "work"]


async def test_a_limit_counts_the_runs_that_are_not_restored_yet(boot, backlog, autojump_clock):
    config = Config(name="limited", run_limits=[RunLimit(workflow="w", live=3)])
    await park(boot(config=config), 2)
    async with boot(config=config) as jr2:
        late = [await jr2.start("w") for _ in range(2)]
        backlog.set()
        await trio.sleep(1)
        assert [bool((await run.status()).queued) for run in late] == [False, True]


async def test_a_run_that_no_longer_fits_drifts_when_it_is_reached(boot, backlog, autojump_clock):
    await park(boot(), 3)
    changed = Machine("notebook")
    changed.state("other")
    backlog.set()
    async with boot(changed) as jr2:
        await trio.sleep(1)
        assert len(await jr2.runs(status="drifted")) == 3


async def test_a_stop_before_the_restore_ends_refuses_whoever_waits_for_it(boot, backlog, autojump_clock):
    async def list_gates():
        with pytest.raises(Unavailable, match="stopping"):
            await jr2.gates()

    (run_id,) = await park(boot(), 1)
    async with trio.open_nursery() as outside, boot() as jr2:
        outside.start_soon(list_gates)
        await wait_all_tasks_blocked()
    backlog.set()
    async with boot() as jr2:
        assert [gate.run_id for gate in await jr2.gates()] == [run_id]
