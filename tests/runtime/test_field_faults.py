"""Faults that users of other durable-workflow tools report, about Gates, timers, size and streams."""

from contextlib import suppress

import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Event, Machine, RequestError, effect, emit, send_to, spawn
from tests.restarts import until_killed


class Log(BaseModel):
    lines: list[str] = []
    count: int = 0


class Approve(Event):
    by: str = ""


class Reject(Event):
    pass


class Tick(Event):
    number: int


def count(log, *_):
    log.count += 1


async def test_a_restart_at_every_gate_of_a_review_loop_repeats_no_work(tmp_path, autojump_clock):
    drafts = []

    @effect
    async def draft() -> None:
        drafts.append(len(drafts))

    machine = Machine("review")
    drafting, reviewing = machine.state("drafting"), machine.state("reviewing")
    drafting.invoke(draft).on_outcome(to=reviewing)
    reviewing.gate()
    reviewing.on(Reject, to=drafting)
    reviewing.on(Approve, to=machine.final("done"))

    async with until_killed(machine, tmp_path) as jr2:
        run = await jr2.start("review")
        gate = await run.wait_gate()
    for event in Reject(), Reject(), Reject(), Approve():
        async with until_killed(machine, tmp_path) as jr2:
            await jr2.run(run.id).send(gate.gate, event)
            await trio.sleep(1)
            status = await jr2.run(run.id).status()
    assert (status.status, len(drafts)) == ("done", 4)


async def test_two_gates_answered_in_reverse_order_each_get_their_own_answer(tmp_path):
    machine = Machine("both", context=Log)
    both = machine.parallel("both")
    both.on_done(to=machine.final("done", output=lambda log: log.lines))

    def add_gate(name):
        region = both.state(name)
        waiting = region.state("waiting")
        waiting.gate(id=name)

        @waiting.on(Approve, to=region.final("done"), when=lambda log, event: name in event.sender.id)
        def keep(log, event):
            log.lines.append(f"{name}:{event.by}")

    add_gate("legal")
    add_gate("finance")
    async with until_killed(machine, tmp_path) as jr2:
        run = await jr2.start("both")
        await run.send("finance", Approve(by="fay"))
        await run.send("legal", Approve(by="lee"))
        assert (await run.wait()).output == ["finance:fay", "legal:lee"]


async def test_an_event_sent_just_as_a_gate_opens_is_applied_or_refused_but_never_dropped(tmp_path):
    @effect
    async def prepare() -> None:
        await trio.lowlevel.checkpoint()

    machine = Machine("race")
    preparing, waiting = machine.state("preparing"), machine.state("waiting")
    preparing.invoke(prepare).on_outcome(to=waiting)
    waiting.gate(id="go")
    waiting.on(Approve, to=machine.final("done"))
    acknowledged = set()

    async def start_and_send(jr2, lag):
        run = await jr2.start("race")
        for _ in range(lag):
            await trio.lowlevel.checkpoint()
        if lag == 0:
            await run.wait_gate()
        with suppress(RequestError):
            await run.send("go", Approve())
            acknowledged.add(run.id)

    async with until_killed(machine, tmp_path) as jr2, trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(start_and_send, jr2, number % 20)
    async with until_killed(machine, tmp_path) as jr2:
        assert {run.run_id for run in await jr2.runs(status="done")} == acknowledged
    assert len(acknowledged) >= 10


def timed(fired, *, in_child):
    machine = Machine("timed" if not in_child else "child")
    machine.state("waiting").after(10, to=machine.final("done"), do=lambda _: fired.append(trio.current_time()))
    if not in_child:
        return machine
    parent = Machine("timed")
    parent.state("running").invoke(machine).on_ok(to=parent.final("done"))
    return parent


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize(("lives", "fires_at"), [([(6, 30)], 10), ([(20, 30)], 20), ([(5, 7), (9, 30)], 10)])
async def test_a_timer_keeps_its_deadline_and_fires_once(tmp_path, autojump_clock, lives, fires_at, in_child):
    fired = []
    machine = timed(fired, in_child=in_child)
    for start, kill in [(0, 4), *lives, (40, 60)]:
        await trio.sleep_until(start)
        async with until_killed(machine, tmp_path) as jr2:
            if start == 0:
                await jr2.start("timed")
            await trio.sleep_until(kill)
    assert fired == [pytest.approx(fires_at, abs=0.01)]


@pytest.mark.parametrize(("deep", "back_in"), [(True, "proofing"), (False, "writing")])
async def test_a_history_state_remembers_through_a_restart_between_every_two_events(tmp_path, deep, back_in):
    class Next(Event): ...

    class Toggle(Event): ...

    machine = Machine("editor")
    machine.gate(id="desk")
    working, paused = machine.state("working"), machine.state("paused")
    planning, drafting = working.state("planning"), working.state("drafting")
    writing, proofing = drafting.state("writing"), drafting.state("proofing")
    planning.on(Next, to=drafting)
    writing.on(Next, to=proofing)
    working.on(Toggle, to=paused)
    paused.on(Toggle, to=working.history("last", deep=deep))

    async with until_killed(machine, tmp_path) as jr2:
        run_id = (await jr2.start("editor")).id
    for event in (Next(), Next(), Toggle(), Toggle()):
        async with until_killed(machine, tmp_path) as jr2:
            await jr2.run(run_id).send("desk", event)
            value = (await jr2.run(run_id).status()).value
    assert value == {"working": {"drafting": back_in}}


async def test_a_spawned_child_takes_an_event_by_its_id_after_a_kill_and_its_end_reaches_the_parent(tmp_path):
    worker = Machine("worker", context=Log, input=Log)
    worker.state("waiting").on(Reject, to=worker.final("done", output=lambda log: log.count))
    machine = Machine("boss", context=Log)
    machine.spawns(worker).on_ok(do=lambda log, number: log.lines.append(f"{number} ended"))
    leading = machine.state("leading")
    leading.on_entry(lambda log: [spawn(worker, id=f"w{number}", input=Log(count=number)) for number in (1, 2)])
    leading.gate(id="desk")
    leading.on(Tick, do=lambda log, tick: send_to(f"w{tick.number}", Reject()))

    async with until_killed(machine, tmp_path) as jr2:
        run_id = (await jr2.start("boss")).id
    async with until_killed(machine, tmp_path) as jr2:
        await jr2.run(run_id).send("desk", Tick(number=2))
        status = await jr2.run(run_id).status()
    assert ([child.id for child in status.children], status.context["lines"]) == (["w1"], ["2 ended"])


@pytest.mark.parametrize("order", ["first", "second"])
async def test_thirty_days_are_skipped_in_one_test_after_another(tmp_path, autojump_clock, order):
    machine = Machine("month")
    machine.state("waiting").after("30d", to=machine.final("done"))
    async with until_killed(machine, tmp_path) as jr2:
        assert (await (await jr2.start("month")).wait()).status == "done"
    assert trio.current_time() == pytest.approx(30 * 86400, abs=1)


@pytest.mark.long
async def test_ten_thousand_transitions_leave_a_store_of_under_five_megabytes(tmp_path, autojump_clock):
    machine = Machine("busy", context=Log)
    ticking = machine.state("ticking")
    ticking.after(1, to=machine.final("done"), when=lambda log: log.count == 10_000)
    ticking.after(1, to=ticking, reenter=True, do=count)
    async with until_killed(machine, tmp_path) as jr2:
        assert (await (await jr2.start("busy")).wait()).context["count"] == 10_000
    written = [file for file in tmp_path.glob("runs.db*") if file.suffix != ".reserve"]
    assert sum(file.stat().st_size for file in written) < 5_000_000


async def test_pruning_spares_a_live_run_however_old_and_goes_on_after_a_kill(tmp_path, autojump_clock):
    machine = Machine("case")
    waiting = machine.state("waiting")
    waiting.gate(id="go")
    waiting.on(Approve, to=machine.final("done"))
    async with until_killed(machine, tmp_path) as jr2:
        live, ended = await jr2.start("case"), await jr2.start("case")
        await ended.send("go", Approve())
        await trio.sleep(6 * 86400)
        assert len(await jr2.runs(status=None)) == 2
    await trio.sleep(3 * 86400)
    async with until_killed(machine, tmp_path) as jr2:
        assert [run.run_id for run in await jr2.runs(status=None)] == [live.id]
        await jr2.run(live.id).send("go", Approve())


async def test_a_feed_resumes_with_no_gap_and_no_repeat_even_after_a_restart(tmp_path):
    machine = Machine("burst")
    waiting = machine.state("waiting")
    waiting.gate(id="go")
    waiting.on(Approve, do=lambda *_: [emit(Tick(number=number)) for number in range(1000)])
    numbers, last = [], None

    async def read(frames, up_to):
        nonlocal last
        async for frame in frames:
            last = frame.id or last
            if frame.event == "emit":
                numbers.append(frame.data["number"])
                if len(numbers) == up_to:
                    return

    async with until_killed(machine, tmp_path) as jr2:
        run = await jr2.start("burst")
        async with run.watch() as frames:
            await run.send("go", Approve())
            await read(frames, 9)
        async with run.watch(after=last) as frames:
            await read(frames, 10)
    async with until_killed(machine, tmp_path) as jr2, jr2.run(run.id).watch(after=last) as frames:
        await read(frames, 1000)
    assert numbers == list(range(1000))


async def test_a_migration_that_fails_on_an_odd_file_name_drifts_its_run_and_stops_no_other(tmp_path):
    def version(number):
        machine = Machine("case", context=Log, version=number)
        waiting = machine.state("waiting")
        waiting.gate()
        waiting.on(Approve, to=machine.final("done"))
        return machine

    new = version(2)

    @new.migration(from_version=1)
    def read_a_file(context):
        raise OSError("no file \udcff")

    async with until_killed(version(1), tmp_path) as jr2:
        run = await jr2.start("case")
    async with until_killed(new, tmp_path, on_drift="hold") as jr2:
        await jr2.start("case")
        assert (await jr2.run(run.id).wait()).status == "drifted"
