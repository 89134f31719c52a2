import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Event, Machine, cancel, open_orchestrator, raise_event
from jr2_trio.embed import open_embedded

DAY = 86400


class Log(BaseModel):
    fired: list[str] = []


class Leave(Event):
    pass


class Ring(Event):
    pass


def alarm(delay=10):
    machine = Machine("alarm", context=Log)
    waiting, rung, left = machine.state("waiting"), machine.final("rung"), machine.state("left")
    waiting.gate()
    waiting.on(Leave, to=left)
    waiting.after(delay, to=rung, do=lambda log: log.fired.append("alarm"))
    return machine


def in_a_child(child):
    parent = Machine("parent")
    parent.state("running").invoke(child).on_ok(to=parent.final("rung"))
    return parent


class Wall:
    """A wall clock that can be set, as a person or NTP would."""

    def __init__(self):
        self.offset = 1e9

    def __call__(self):
        return self.offset + trio.current_time()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


async def started_and_parked(machine, store, after, **options):
    async with open_embedded({"w": machine}, store=store, **options) as jr2:
        run = await jr2.start("w", {})
        await trio.sleep(after)
    return run.id


async def time_of_end(machine, store, run_id, **options):
    async with open_embedded({"w": machine}, store=store, **options) as jr2:
        status = await jr2.run(run_id).wait()
    assert (status.status, status.value) == ("done", "rung")
    return trio.current_time()


async def test_a_thirty_day_timer_fires_on_its_day(store, autojump_clock):
    async with open_orchestrator({"w": alarm("30d")}, store=store) as jr2:
        status = await (await jr2.start("w", {})).wait()
    assert (status.ended_at - status.started_at).total_seconds() == pytest.approx(30 * DAY, abs=0.01)


@pytest.mark.parametrize("wrap", [lambda machine: machine, in_a_child])
@pytest.mark.parametrize(("down_for", "fires_at"), [(2, 10), (16, 20)])
async def test_a_restored_timer_fires_after_the_time_that_remained_or_at_once(
    store, autojump_clock, wrap, down_for, fires_at
):
    machine = wrap(alarm())
    run_id = await started_and_parked(machine, store, after=4)
    await trio.sleep(down_for)
    assert await time_of_end(machine, store, run_id) == pytest.approx(fires_at, abs=0.01)


async def test_a_timer_keeps_its_deadline_over_two_restarts_and_fires_once(store, autojump_clock):
    machine = alarm()
    run_id = await started_and_parked(machine, store, after=3)
    async with open_orchestrator({"w": machine}, store=store):
        await trio.sleep(3)
    assert await time_of_end(machine, store, run_id) == pytest.approx(10, abs=0.01)
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        assert (await jr2.run(run_id).status()).context == {"fired": ["alarm"]}


async def test_a_timer_whose_state_was_left_after_a_restore_never_fires(store, autojump_clock):
    machine = alarm()
    run_id = await started_and_parked(machine, store, after=1)
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        await jr2.run(run_id).send("waiting", Leave())
        await trio.sleep(DAY)
        assert (await jr2.run(run_id).status()).context == {"fired": []}


async def test_overdue_timers_fire_in_deadline_order_before_a_new_request(store, autojump_clock):
    machine = Machine("many", context=Log)
    waiting = machine.state("waiting")
    waiting.gate()
    waiting.on(Leave, do=lambda log, event: log.fired.append("request"))
    for delay in (30, 10, 20):
        waiting.after(delay, do=lambda log, delay=delay: log.fired.append(str(delay)))
    run_id = await started_and_parked(machine, store, after=1)
    await trio.sleep(100)
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        await jr2.run(run_id).send("waiting", Leave())
        assert (await jr2.run(run_id).status()).context["fired"] == ["10", "20", "30", "request"]


async def test_an_overdue_timer_that_leaves_the_state_cancels_the_later_ones(store, autojump_clock):
    machine = alarm()
    machine.after(20, do=lambda log: log.fired.append("late"))
    run_id = await started_and_parked(machine, store, after=1)
    await trio.sleep(100)
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        assert (await jr2.run(run_id).wait()).context == {"fired": ["alarm"]}


@pytest.mark.parametrize(("cancelled", "fired"), [(False, ["ring"]), (True, [])])
async def test_a_delayed_event_survives_a_restart_and_can_still_be_cancelled(store, autojump_clock, cancelled, fired):
    machine = Machine("bell", context=Log)
    waiting = machine.state("waiting")
    waiting.on_entry(lambda log: raise_event(Ring(), after=10, id="bell"))
    waiting.gate(accepts=[Leave])
    waiting.on(Leave, do=lambda log, event: cancel("bell"))
    waiting.on(Ring, do=lambda log, event: log.fired.append("ring"))
    run_id = await started_and_parked(machine, store, after=1)
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        if cancelled:
            await jr2.run(run_id).send("waiting", Leave())
        await trio.sleep(60)
        assert (await jr2.run(run_id).status()).context["fired"] == fired


@pytest.mark.parametrize(("jump", "fires_at"), [(-3600, 14), (5, 5), (3600, 4)])
async def test_a_wall_clock_set_while_down_fires_a_timer_early_but_never_past_its_length(
    store, autojump_clock, jump, fires_at
):
    machine, wall = alarm(), Wall()
    run_id = await started_and_parked(machine, store, after=4, wall_clock=wall)
    wall.offset += jump
    assert await time_of_end(machine, store, run_id, wall_clock=wall) == pytest.approx(fires_at, abs=0.01)


@pytest.mark.parametrize(("jump", "fires_at"), [(DAY, 30), (-DAY, 3600)])
async def test_a_live_timer_follows_a_laptop_that_slept_and_ignores_a_clock_set_back(
    store, autojump_clock, jump, fires_at
):
    wall = Wall()
    async with open_embedded({"w": alarm("1h")}, store=store, wall_clock=wall) as jr2:
        run = await jr2.start("w", {})
        await trio.sleep(1)
        wall.offset += jump
        await run.wait()
        assert trio.current_time() == pytest.approx(fires_at, abs=0.01)
