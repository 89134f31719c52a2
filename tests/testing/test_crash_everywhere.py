import runpy

import pytest
import trio

from jr2_trio import Dispatch, Event, Machine, Retry, effect
from jr2_trio.runtime.host import ActorHost
from jr2_trio.store.database import Store
from jr2_trio.testing import crash_everywhere
from tests.needs import EXAMPLES


def example(name):
    return runpy.run_path(EXAMPLES[name])


async def test_the_charge_example_charges_at_most_once_wherever_it_crashes(autojump_clock):
    charge = example("charge")
    charges = []

    async def bank(payment):
        charges.append(payment.cents)
        await trio.sleep(1)
        return "receipt-1"

    async def pay(jr2):
        charges.clear()
        run = await jr2.start("charge", {"url": "unused", "cents": 500})
        await trio.sleep(60)
        unsure = (await run.status()).gates
        for gate in unsure:
            await run.send(gate.gate, {"type": "mark_paid" if charges else "try_again"})
        return (await run.wait()).status, bool(unsure), list(charges)

    trials = await crash_everywhere(charge["machine"], pay, effects={charge["charge"]: bank})
    assert {(trial.value[0], *trial.value[2], trial.calls["charge"]) for trial in trials} == {("done", 500, 1)}
    unsure = {trial.point: trial.value[1] for trial in trials}
    assert (unsure["before-save#1"], unsure["before-call:charge#1"], unsure["after-call:charge#1"]) == (
        False,
        True,
        True,
    )


async def test_the_approval_example_keeps_every_note_once_wherever_it_crashes():
    async def approve(jr2):
        run = await jr2.start("approval", {"title": "Ship it?"})
        gate = (await run.wait_gate()).gate
        for text in "one", "two":
            await run.send(gate, {"type": "comment", "text": text})
        await run.send(gate, {"type": "approve"})
        return (await run.wait()).output

    trials = await crash_everywhere(example("approval")["machine"], approve)
    assert [trial.value for trial in trials] == [{"notes": ["one", "two"]}] * 9


async def test_the_approval_example_reminds_once_and_expires_wherever_it_crashes(autojump_clock):
    async def neglect(jr2):
        run = await jr2.start("approval", {"title": "Ship it?"})
        async with run.watch(after=0) as frames:
            return [frame.data["type"] async for frame in frames if frame.event == "emit"], (await run.wait()).status

    trials = await crash_everywhere(example("approval")["machine"], neglect)
    assert [trial.value for trial in trials] == [(["reminder"], "failed")] * 7


async def start_and_wait(jr2):
    return (await (await jr2.start("main")).wait()).status


async def test_a_dispatch_makes_one_run_and_retries_stay_counted_wherever_it_crashes(autojump_clock):
    @effect(idempotent=True, retry=Retry(attempts=3))
    async def flaky() -> None:
        raise OSError

    child = Machine("child")
    child.state("trying").invoke(flaky).on_outcome(to=child.final("done"))
    main = Machine("main")
    main.state("waiting").invoke(Dispatch("go", workflow="child", wait=True)).on_ok(to=main.final("done"))

    trials = await crash_everywhere({"main": main, "child": child}, start_and_wait)
    assert {(trial.value, trial.calls["flaky"]) for trial in trials} == {("done", 3), ("done", 4)}


class Go(Event):
    pass


def acting(after_unknown):
    @effect
    def act() -> None: ...

    machine = Machine("main")
    call = machine.state("acting").invoke(act)
    call.on_ok(to=(done := machine.final("done")))
    call.on_outcome(to=done if after_unknown == "done" else machine.state("unsure"))
    return machine


async def test_a_dead_end_that_only_a_crash_leads_to_is_found():
    async def start_and_look(jr2):
        run = await jr2.start("main")
        async with run.watch() as frames:
            async for frame in frames:
                if frame.data.get("value", "acting") != "acting":
                    return

    with pytest.raises(AssertionError, match=r'(?s)is in unsure, waiting on nothing.*only="after-save#1"'):
        await crash_everywhere(acting("dead end"), start_and_look)


async def test_a_scenario_that_never_ends_is_given_up_and_says_where_the_run_is():
    with pytest.raises(AssertionError, match="still waiting after 1 s"):
        await crash_everywhere(acting("dead end"), start_and_wait, only="after-call:act#1", patience=1)


async def test_a_failed_check_names_a_point_that_replays_it():
    def check(trial):
        assert trial.calls["act"] == 1

    with pytest.raises(AssertionError, match='only="after-save#1"'):
        await crash_everywhere(acting("done"), start_and_wait, check)
    [trial] = await crash_everywhere(acting("done"), start_and_wait, only="after-save#1")
    assert trial.calls["act"] == 0
    with pytest.raises(ValueError, match=r"no point 'nowhere'. It has: before-save#1"):
        await crash_everywhere(acting("done"), start_and_wait, only="nowhere")


async def test_a_runtime_that_forgot_an_intent_would_be_caught(monkeypatch):
    monkeypatch.setattr(ActorHost, "resumed", property(lambda self: False, lambda self, value: None), raising=False)
    with pytest.raises(AssertionError, match="act is not idempotent, and ran 2 times"):
        await crash_everywhere(acting("done"), start_and_wait)


async def test_a_store_that_acknowledged_without_writing_would_be_caught(monkeypatch):
    save = Store.save

    async def lossy(store, rows, **options):
        if "sends/" not in repr(rows):
            await save(store, rows, **options)

    monkeypatch.setattr(Store, "save", lossy)
    machine = Machine("main")
    machine.state("waiting").gate(id="gate")
    machine.on(Go, do=lambda *_: None)

    async def send_twice(jr2):
        run = await jr2.start("main")
        await run.send("gate", Go())
        await run.send("gate", Go())

    with pytest.raises(AssertionError, match="acknowledged go, and lost it"):
        await crash_everywhere(machine, send_twice)
