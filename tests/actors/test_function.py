import math
import threading

import pytest
import trio

from jr2_trio import Config, Retry, Secret, current_effect, effect, open_orchestrator
from jr2_trio.forges import ForgeBusy, ForgeError
from tests.counting import until
from tests.restarts import until_killed

from .one_effect import Leave, running


async def ended(slot, folder, input=None, **options):
    async with until_killed(running(slot, input), folder, **options) as jr2:
        return await (await jr2.start("one")).wait()


async def test_an_effect_that_takes_an_hour_is_called_once(tmp_path, autojump_clock):
    calls = []

    @effect
    async def slow(name: str) -> str:
        calls.append(name)
        await trio.sleep(3600)
        return name.upper()

    assert (await ended(slow, tmp_path, "a")).output == {"outcome": "returned", "value": "A"}
    assert calls == ["a"]


@pytest.mark.parametrize(("idempotent", "outcome", "count"), [(False, "unknown", 1), (True, "returned", 2)])
async def test_a_call_cut_by_a_kill_is_repeated_only_if_idempotent(
    tmp_path, autojump_clock, idempotent, outcome, count
):
    ids = []

    @effect(idempotent=idempotent)
    async def act() -> None:
        ids.append(current_effect().id)
        await trio.sleep(10)

    async with until_killed(running(act), tmp_path) as jr2:
        run = await jr2.start("one")
        await trio.sleep(1)
    async with until_killed(running(act), tmp_path) as jr2:
        assert (await jr2.run(run.id).wait()).output["outcome"] == outcome
    assert (len(ids), len(set(ids))) == (count, 1)


async def test_a_hung_call_times_out(tmp_path, autojump_clock):
    @effect(timeout="30s")
    async def hang() -> None:
        await trio.sleep_forever()

    assert (await ended(hang, tmp_path)).output["outcome"] == "timeout"
    assert trio.current_time() == pytest.approx(30, abs=1)


@pytest.mark.parametrize("how", ["cancel", "exit"])
async def test_a_hung_call_is_cancelled_with_its_run_or_its_state(tmp_path, autojump_clock, how):
    cancelled = trio.Event()

    @effect
    async def hang() -> None:
        try:
            await trio.sleep_forever()
        finally:
            cancelled.set()

    async with until_killed(running(hang), tmp_path) as jr2:
        run = await jr2.start("one")
        await trio.sleep(1)
        async with run.watch() as frames:
            await (run.cancel() if how == "cancel" else run.send("leave", Leave()))
            assert [frame.data["stage"] async for frame in frames if frame.event == "effect"] == ["aborted"]
        await cancelled.wait()


def flaky(times, **retry):
    @effect(idempotent=True, retry=Retry(**retry))
    async def fetch() -> int:
        times.append(round(trio.current_time()))
        async with trio.open_nursery():
            raise OSError(f"attempt {current_effect().attempt}")

    return fetch


async def test_the_count_and_the_pause_of_retries_survive_a_restart(tmp_path, autojump_clock):
    times = []
    machine = running(flaky(times, attempts=5, delay=10, max_delay=30))
    async with until_killed(machine, tmp_path) as jr2:
        run = await jr2.start("one")
        await trio.sleep(15)
    async with until_killed(machine, tmp_path) as jr2:
        output = (await jr2.run(run.id).wait()).output
    assert times == [0, 10, 30, 60, 90]
    assert output == {"outcome": "raised", "error": "OSError", "message": "attempt 5"}


async def test_the_outcome_names_each_exception_of_a_group(tmp_path, autojump_clock):
    @effect
    async def fan_out() -> None:
        raise ExceptionGroup("from a nursery", [OSError("no route"), ValueError("no such id")])

    assert (await ended(fan_out, tmp_path)).output["message"] == "OSError: no route; ValueError: no such id"


async def test_only_the_listed_exceptions_are_retried(tmp_path, autojump_clock):
    times = []
    await ended(flaky(times, attempts=5, on=ValueError), tmp_path)
    assert times == [0]


async def test_a_cancel_during_a_pause_ends_the_retries_for_good(tmp_path, autojump_clock):
    times = []
    machine = running(flaky(times, attempts=5, delay=10))
    async with until_killed(machine, tmp_path) as jr2:
        run = await jr2.start("one")
        await trio.sleep(5)
        await run.cancel()
    async with until_killed(machine, tmp_path) as jr2:
        await trio.sleep(86400)
        assert (await jr2.run(run.id).status()).status == "cancelled"
    assert times == [0]


async def test_a_retry_never_overlaps_a_thread_that_was_abandoned(tmp_path):
    release, calls = threading.Event(), []

    @effect(timeout=0.05, idempotent=True, retry=Retry(attempts=3, delay=0))
    def stuck() -> None:
        calls.append(current_effect().attempt)
        release.wait()

    try:
        assert (await ended(stuck, tmp_path)).output["outcome"] == "timeout"
        await until(lambda: calls)
        assert calls == [1]
    finally:
        release.set()


async def test_a_secret_reaches_the_function_and_no_outcome_log_or_store(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("API_KEY", canary := "canary-" + "8c1f2e")
    seen = []

    @effect(secrets=["API_KEY"])
    def leak() -> None:
        seen.append(current_effect().secret("API_KEY"))
        raise RuntimeError(f"401 for {seen[0]}")

    run = await ended(leak, tmp_path, config=Config(name="test", secrets=[Secret(name="API_KEY")]))
    assert (seen, run.output["message"]) == ([canary], "401 for [secret:API_KEY]")
    assert "[secret:API_KEY]" in caplog.text
    assert canary not in caplog.text
    assert not any(canary.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize(("error", "is_traced"), [(ForgeError, False), (ForgeBusy, False), (KeyError, True)])
async def test_only_an_error_that_was_not_foreseen_logs_a_traceback(tmp_path, caplog, error, is_traced):
    @effect
    async def read() -> None:
        raise error("it answered 404")

    await ended(read, tmp_path)
    assert ("it answered 404" in caplog.text, "Traceback" in caplog.text) == (True, is_traced)


async def test_a_call_that_lacked_its_secret_is_made_when_the_run_is_resumed(tmp_path, monkeypatch):
    @effect(secrets=["LATE_KEY"])
    async def use() -> int:
        return len(current_effect().secret("LATE_KEY"))

    config = Config(name="test", secrets=[Secret(name="LATE_KEY")])
    async with until_killed(running(use), tmp_path, config=config) as jr2:
        run = await jr2.start("one")
        assert "LATE_KEY is not set" in (await run.wait()).fault
        monkeypatch.setenv("LATE_KEY", "0123456789")
        await run.resume()
        assert (await run.wait()).output == {"outcome": "returned", "value": 10}


async def missing_dep() -> None:
    current_effect().dep(threading.Event)


async def unlisted_secret() -> None:
    current_effect().secret("KEY")


async def wrong_result() -> int:
    return "many"


async def unsavable_result():
    return object()


async def infinite_result() -> float:
    return math.inf


async def half_a_character() -> str:
    return "\ud83d"


async def wrong_input(count: int) -> None: ...


def cancelled_elsewhere() -> None:
    raise type("CancelledError", (BaseException,), {})


async def stray_from_its_own_nursery() -> None:
    async def stray():
        raise type("CancelledError", (BaseException,), {})

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stray)
        nursery.start_soon(trio.sleep_forever)


async def closes() -> None:
    raise GeneratorExit


def interrupts_its_thread() -> None:
    raise KeyboardInterrupt


async def exits() -> None:
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (missing_dep, "no Event is among the deps"),
        (unlisted_secret, "'KEY' is not listed"),
        (wrong_result, "does not fit its annotation"),
        (unsavable_result, "does not fit its annotation"),
        (infinite_result, "does not fit its annotation"),
        (half_a_character, "does not fit its annotation"),
        (stray_from_its_own_nursery, "raised CancelledError, which is not an Exception"),
        (closes, "raised GeneratorExit"),
        (interrupts_its_thread, "raised KeyboardInterrupt"),
        (wrong_input, "does not fit count"),
        (exits, "SystemExit"),
        (cancelled_elsewhere, "raised CancelledError"),
    ],
)
async def test_a_defect_ends_the_run_with_its_cause(tmp_path, function, cause):
    run = await ended(effect(function), tmp_path, "text")
    assert run.status == "error"
    assert cause in run.fault


async def test_an_orchestrator_with_only_functions_starts_no_process(tmp_path, monkeypatch):
    @effect
    def work() -> int:
        return 1

    monkeypatch.delattr("subprocess.Popen")
    async with open_orchestrator({"one": running(work)}, store=tmp_path / "runs.db") as jr2:
        assert (await (await jr2.start("one")).wait()).output["value"] == 1
