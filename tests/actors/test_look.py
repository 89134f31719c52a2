from datetime import timedelta

import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Event, LoadError, Look, Machine, current_effect, customize, effect, open_orchestrator
from jr2_trio.testing import simulate


class Order(BaseModel):
    id: str = "A1"
    sender: str = ""


class Delivered(Event): ...


class Lost(Event): ...


class Scanned(Event): ...


class Carrier:
    """Gives each of its answers in turn, and then None."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []


@effect(idempotent=True)
async def track(id: str) -> Delivered | Lost | timedelta | None:
    carrier = current_effect().dep(Carrier)
    carrier.asked.append(round(trio.current_time()))
    answer = carrier.answers.pop(0) if carrier.answers else None
    if isinstance(answer, Exception):
        raise answer
    return answer


def shipment(when=None):
    machine = Machine("shipment", context=Order)
    waiting = machine.state("waiting")
    waiting.gate(look=Look(track, input=lambda order: order.id, every="10m", wake=Scanned))
    waiting.on(Delivered, to=machine.final("delivered"), when=when)
    waiting.on(Lost, to=machine.final("lost")).keep(lambda order: order.sender, lambda lost: lost.sender.id)
    return machine


async def test_it_looks_until_it_finds_an_event_through_errors_and_pauses_of_its_own(tmp_path, autojump_clock):
    carrier = Carrier(None, OSError("down"), timedelta(hours=1), Lost())
    async with open_orchestrator({"s": shipment()}, store=tmp_path / "runs.db", deps=[carrier]) as jr2:
        run = await jr2.start("s")
        status = await run.wait()
    assert (status.value, status.context["sender"]) == ("lost", "waiting")
    assert carrier.asked == [0, 600, 1200, 4800]


async def test_a_restart_and_a_wake_each_make_it_look_at_once(tmp_path, autojump_clock):
    carrier = Carrier(None, None, Delivered())
    async with open_orchestrator({"s": shipment()}, store=tmp_path / "runs.db", deps=[carrier]) as jr2:
        run = await jr2.start("s")
        await trio.sleep(5)
    async with open_orchestrator({"s": shipment()}, store=tmp_path / "runs.db", deps=[carrier]) as jr2:
        run = jr2.run(run.id)
        await trio.sleep(5)
        await run.send("waiting", Scanned())
        assert (await run.wait()).value == "delivered"
    assert carrier.asked == [0, 5, 10]


def test_a_simulation_plays_the_look_and_customize_keeps_it():
    run = simulate(customize(shipment(), effects={"track": {"timeout": 5}}))
    assert run.input_of(track) == "A1"
    run.settle(track, None)
    run.restart()
    run.settle(track, Delivered())
    assert run.value == "delivered"


def test_an_event_that_takes_no_transition_is_a_defect_and_not_a_silent_wait():
    run = simulate(shipment(when=lambda order, event: False))
    run.settle(track, Delivered())
    assert "track found delivered, which takes no transition" in run.fault


def test_a_function_that_may_not_be_repeated_is_refused():
    with pytest.raises(LoadError, match="idempotent=True"):
        Look(effect(track.function))
