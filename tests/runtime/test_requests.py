"""Starts, Gate sends, listing, feeds and retention."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
import trio
import trio.testing

from jr2_trio import Config, Machine, RequestError, emit, open_orchestrator
from jr2_trio.wire import limits

from .machines import Close, Note, Notes, notebook


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def reopen(store):
    loud = Machine("loud", context=Notes)
    state = loud.state("open")
    state.gate()
    state.on(Note, do=lambda book, note: emit(note))
    workflows = {"w": notebook(), "loud": loud}
    return lambda **options: open_orchestrator(workflows, store=store, **options)


async def test_starts_with_one_key_make_one_run_at_once_and_after_a_restart(reopen, autojump_clock):
    ids = []

    async def start(jr2):
        ids.append((await jr2.start("w", {}, key="order-17")).id)

    async with reopen() as jr2, trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(start, jr2)
    async with reopen() as jr2:
        await start(jr2)
        assert {run.run_id for run in await jr2.runs()} == set(ids) == {ids[0]}
        with pytest.raises(RequestError, match="has started a run of w"):
            await jr2.start("loud", {}, key="order-17")


async def test_more_starts_at_once_than_one_transaction_holds_are_all_saved(reopen, store):
    async with reopen() as jr2:
        async with trio.open_nursery() as nursery:
            for _ in range(1100):
                nursery.start_soon(jr2.start, "w", {})
        with closing(sqlite3.connect(store)) as db:
            assert db.execute("SELECT count(*) FROM machines").fetchone() == (1100,)


async def test_a_send_repeated_with_its_key_is_taken_once_even_after_the_run_ended(reopen, autojump_clock):
    async with reopen() as jr2:
        run = await jr2.start("w", {})
        await run.send("open", Note(text="once"), key="a")
    async with reopen() as jr2:
        run = jr2.run(run.id)
        await run.send("open", Note(text="once"), key="a")
        for _ in range(2):
            await run.send("open", Close(), key="b")
        assert (await run.wait()).output == ["once"]
        with pytest.raises(RequestError, match="is done"):
            await run.send("open", Close(), key="c")


async def test_a_caller_that_gives_up_loses_only_the_reply(reopen, autojump_clock):
    async with reopen() as jr2:
        run = await jr2.start("w", {})
        with trio.CancelScope() as scope:
            scope.cancel()
            await run.send("open", Note(text="kept"))
        await trio.testing.wait_all_tasks_blocked()
        assert (await run.status()).context == {"notes": ["kept"]}


async def test_events_past_the_queue_limit_are_refused_and_the_rest_are_all_taken(reopen, autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_EVENTS", 20)
    taken, refusals = [], []

    async def send(run, text):
        try:
            await run.send("open", Note(text=text))
            taken.append(text)
        except RequestError as refusal:
            refusals.append(refusal.status)

    async with reopen() as jr2:
        run = await jr2.start("w", {})
        async with trio.open_nursery() as nursery:
            for number in range(100):
                nursery.start_soon(send, run, str(number))
        assert sorted((await run.status()).context["notes"]) == sorted(taken)
    assert set(refusals) == {429}


async def test_runs_are_listed_newest_first_by_status_workflow_and_time(reopen, autojump_clock):
    async with reopen() as jr2:
        old = await jr2.start("w", {})
        await old.send("open", Close())
        await trio.sleep(3600)
        loud, new = await jr2.start("loud", {}), await jr2.start("w", {})
        since = (await new.status()).started_at - timedelta(minutes=1)

        async def listed(**which):
            return [run.run_id for run in await jr2.runs(**which)]

        assert await listed() == [new.id, loud.id]
        assert await listed(status="done") == [old.id]
        assert await listed(status=None, workflow="w") == [new.id, old.id]
        assert await listed(status=None, since=since) == [new.id, loud.id]
        assert await listed(status=None, limit=1) == [new.id]


async def test_retention_deletes_every_row_of_an_ended_run_and_spares_a_live_one(reopen, autojump_clock, store):
    config = Config(name="short", retention="1h")
    async with reopen(config=config) as jr2:
        live, ended = await jr2.start("w", {}), await jr2.start("w", {})
        await ended.send("open", Close(), key="k")
    for wait, left in ((3000, {live.id, ended.id}), (1000, {live.id})):
        await trio.sleep(wait)
        async with reopen(config=config) as jr2:
            assert {run.run_id for run in await jr2.runs(status=None)} == left
    with closing(sqlite3.connect(store)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        tables = set(tables) - {"marks", "audit", "usage"}  # these outlast runs
        assert {run for table in tables for (run,) in db.execute(f"SELECT run FROM {table}")} == {1}


async def test_a_reader_that_stays_behind_is_dropped_and_one_that_takes_a_burst_is_not(reopen, autojump_clock):
    async with reopen() as jr2:
        run = await jr2.start("loud", {})
        watch = jr2._orchestrator.watch_run
        async with watch(run.id) as stuck, watch(run.id) as keen:
            for _ in range(3):
                for _ in range(limits.FEED_LAG_FRAMES):
                    await run.send("open", Note(text="x"))
                await trio.sleep(limits.FEED_PING_SECONDS)
                while keen.statistics().current_buffer_used:
                    keen.receive_nowait()
            assert (stuck.statistics().open_send_channels, keen.statistics().open_send_channels) == (0, 1)


async def test_a_feed_resumed_from_before_the_journal_says_that_there_is_a_gap(reopen, autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_BYTES", 20_000)
    async with reopen() as jr2:
        run = await jr2.start("loud", {})
        for number in range(100):
            await run.send("open", Note(text=f"{number:0500}"))
        await run.cancel()
        async with run.watch(after=1) as frames:
            seen = [frame async for frame in frames]
    numbers = [int(frame.data["text"]) for frame in seen if frame.event == "emit"]
    assert (seen[0].event, seen[-1].data["status"]) == ("gap", "cancelled")
    assert 0 < numbers[0] < 90
    assert numbers == list(range(numbers[0], 100))
