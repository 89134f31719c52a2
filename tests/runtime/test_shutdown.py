import logging
import threading

import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Machine, RequestError, Unavailable, effect, open_orchestrator
from jr2_trio.runtime.watchdog import watching_the_loop

from .machines import notebook


class Outcomes(BaseModel):
    seconds: float
    seen: list[str] = []


@pytest.fixture
def calls():
    return []


@pytest.fixture
def reopen(tmp_path, calls):
    @effect
    async def work(seconds: float) -> None:
        calls.append(seconds)
        await trio.sleep(seconds)

    machine = Machine("two-calls", context=Outcomes)
    first, second, done = machine.state("first"), machine.state("second"), machine.final("done")
    for state, then, seconds in ((first, second, lambda c: c.seconds), (second, done, 0)):
        state.invoke(work, input=seconds).on_outcome(to=then, do=lambda c, outcome: c.seen.append(outcome.outcome))
    return lambda: open_orchestrator({"w": machine}, store=tmp_path / "runs.db")


async def finished(reopen, run):
    async with reopen() as jr2:
        return (await jr2.run(run.id).wait()).context["seen"]


async def test_closing_lets_a_running_effect_finish_and_starts_the_next_only_after_the_restart(
    reopen, autojump_clock, calls
):
    async with reopen() as jr2:
        run = await jr2.start("w", {"seconds": 5})
    assert (trio.current_time(), calls) == (5, [5])
    assert await finished(reopen, run) == ["returned", "returned"]
    assert calls == [5, 0]


async def test_a_closed_orchestrator_refuses_to_list_gates_and_does_not_say_there_are_none(tmp_path, autojump_clock):
    async with open_orchestrator({"w": notebook()}, store=tmp_path / "runs.db") as jr2:
        await jr2.start("w")
        assert await jr2.gates()
    with pytest.raises(Unavailable):
        await jr2.gates()


async def test_closing_gives_up_on_an_effect_after_twenty_seconds_and_never_calls_it_again(
    reopen, autojump_clock, calls
):
    async with reopen() as jr2:
        run = await jr2.start("w", {"seconds": 3600})
    assert trio.current_time() == 20
    assert await finished(reopen, run) == ["unknown", "returned"]
    assert calls == [3600, 0]


async def test_cancelling_from_outside_skips_the_grace(reopen, autojump_clock):
    with trio.move_on_after(1):
        async with reopen() as jr2:
            run = await jr2.start("w", {"seconds": 5})
            await run.wait()
    assert trio.current_time() == 1
    assert await finished(reopen, run) == ["unknown", "returned"]


async def test_a_closed_orchestrator_refuses_work(reopen, autojump_clock):
    async with reopen() as jr2:
        pass
    with pytest.raises(RequestError, match="stopping"):
        await jr2.start("w", {"seconds": 0})


async def test_an_exception_in_the_block_comes_out_as_itself_and_parks_the_runs(tmp_path):
    async def use():
        async with open_orchestrator({"w": notebook()}, store=tmp_path / "runs.db") as jr2:
            await jr2.start("w", {})
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await use()
    async with open_orchestrator({"w": notebook()}, store=tmp_path / "runs.db") as jr2:
        assert len(await jr2.runs()) == 1


async def test_the_watchdog_names_the_code_that_blocks_the_loop(caplog):
    logged = threading.Event()
    handler = logging.Handler()
    handler.emit = lambda record: logged.set()

    def a_blocking_call():
        assert logged.wait(60)

    logging.getLogger().addHandler(handler)
    try:
        with watching_the_loop(patience=0.02):
            a_blocking_call()
    finally:
        logging.getLogger().removeHandler(handler)
    assert "a_blocking_call" in caplog.text
