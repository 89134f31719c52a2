"""What a run must get right at the edges: closing, bad requests, repeated keys and its history."""

import sqlite3
import threading
from contextlib import closing

import pytest
import trio
import trio.testing

from jr2_trio import (
    Config,
    Conflict,
    Machine,
    NoAnswer,
    RequestError,
    Unavailable,
    effect,
    emit,
    open_orchestrator,
)
from jr2_trio.actors import function
from jr2_trio.runtime.core import gates
from jr2_trio.store import reads, writer

from .machines import Close, Note, Notes, notebook


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


async def test_closing_waits_for_a_read_from_outside_and_refuses_a_later_one(store, monkeypatch):
    reading, found, load = threading.Event(), [], reads._load

    def slow_load(*given):
        if given[1].startswith("id ="):
            reading.set()
            threading.Event().wait(0.2)
        return load(*given)

    async def read(run):
        found.append((await run.status()).status)

    async with trio.open_nursery() as outside:
        async with open_orchestrator({"w": notebook()}, store=store) as jr2:
            run = await jr2.start("w")
            await run.cancel()
            await trio.testing.wait_all_tasks_blocked()
            monkeypatch.setattr(reads, "_load", slow_load)
            outside.start_soon(read, run)
            await trio.to_thread.run_sync(reading.wait)
        with pytest.raises(Unavailable, match="closed"):
            await jr2.runs()
    assert found == ["cancelled"]


async def test_a_send_that_is_cut_during_its_fsync_is_said_to_be_in_doubt(store, monkeypatch):
    commit, life = writer.commit, trio.CancelScope()
    token = trio.lowlevel.current_trio_token()

    def cut_commit(db, saves):
        trio.from_thread.run_sync(life.cancel, trio_token=token)
        commit(db, saves)

    async def send(run):
        with pytest.raises(NoAnswer, match="in doubt"):
            await run.send("open", Note(text="saved"))

    async with trio.open_nursery() as outside:
        with life:
            async with open_orchestrator({"w": notebook()}, store=store) as jr2:
                run = await jr2.start("w")
                monkeypatch.setattr(writer, "commit", cut_commit)
                outside.start_soon(send, run)
                await trio.sleep_forever()
    monkeypatch.undo()
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        assert (await jr2.run(run.id).status()).context == {"notes": ["saved"]}


async def test_an_effect_that_a_shutdown_finds_waiting_for_a_thread_runs_after_the_restart(store, monkeypatch):
    monkeypatch.setattr(function, "THREADS", 2)
    calls, may_end = [], threading.Event()

    @effect
    def work() -> None:
        calls.append(may_end.is_set())
        may_end.wait()

    machine = Machine("w")
    call = machine.state("working").invoke(work)
    call.on_ok(to=machine.final("done"))
    call.on_outcome(to=machine.failure("unsure", reason="unknown"))

    async def let_end(jr2):
        await trio.testing.wait_all_tasks_blocked()
        assert jr2._orchestrator.is_stopping
        may_end.set()

    async with trio.open_nursery() as outside, open_orchestrator({"w": machine}, store=store) as jr2:
        runs = [await jr2.start("w") for _ in range(5)]
        await trio.testing.wait_all_tasks_blocked()
        outside.start_soon(let_end, jr2)
    assert len(calls) == 2
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        assert [(await jr2.run(run.id).wait()).status for run in runs] == ["done"] * 5
    assert len(calls) == 5


@pytest.mark.parametrize("dry_run", [True, False])
async def test_a_resume_whose_new_gate_raises_is_refused_and_changes_nothing(store, autojump_clock, dry_run):
    before, after = notebook(), notebook()
    after.gate(id="new", meta=lambda book: {"share": 1 / len(book.notes)})
    after.on(Close, do=lambda *_: None)
    async with open_orchestrator({"w": before, "new": after}, store=store) as jr2:
        run = await jr2.start("w")
        was, workflows = await run.status(), jr2._orchestrator.catalog.workflows
        workflows["w"] = workflows["new"]
        with pytest.raises(Conflict, match=r"was not changed.*ZeroDivisionError"):
            await run.resume(upgrade=True, dry_run=dry_run)
        assert await run.status() == was


async def test_a_request_that_raises_is_rolled_back_alone(store, autojump_clock, monkeypatch):
    def deliver(draft, gate, body, caller, deliver=gates.deliver, **options):
        deliver(draft, gate, body, caller, **options)
        assert body["text"] != "bad"

    async def send(text):
        try:
            await run.send("open", Note(text=text))
        except RequestError as refusal:
            refusals.append(str(refusal))

    monkeypatch.setattr(gates, "deliver", deliver)
    refusals = []
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        run = await jr2.start("w")
        async with trio.open_nursery() as nursery:
            for text in ("a", "b", "bad", "c", "d"):
                nursery.start_soon(send, text)
        status = await run.status()
    assert (status.status, sorted(status.context["notes"])) == ("active", ["a", "b", "c", "d"])
    assert ["is as it was" in refusal for refusal in refusals] == [True]


async def test_a_key_that_comes_again_with_something_else_is_a_conflict(store, autojump_clock):
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        run = await jr2.start("w", {"notes": ["a"]}, key="start")
        await run.send("open", Note(text="b"), key="send")
        await run.send("open", Close(), key="close")
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        with pytest.raises(Conflict, match="another input"):
            await jr2.start("w", {"notes": ["z"]}, key="start")
        run = await jr2.start("w", {"notes": ["a"]}, key="start")
        for gate, event in (("open", Note(text="z")), ("open", Close()), ("other", Note(text="b"))):
            with pytest.raises(Conflict, match="another event, Gate or opening"):
                await run.send(gate, event, key="send")
        await run.send("open", Note(text="b"), key="send")
        assert (await run.wait()).output == ["a", "b"]


async def test_history_has_no_transition_whose_action_raised(store, autojump_clock):
    @effect
    async def load() -> None: ...

    child, parent = Machine("child"), Machine("parent")
    child.state("loading").invoke(load).on_outcome(to=child.final("done"), do=lambda *_: 1 / 0)
    parent.state("running").invoke(child).on_error(to=parent.final("caught"))
    async with open_orchestrator({"w": parent}, store=store) as jr2:
        run = await jr2.start("w")
        await run.wait()
        history = await jr2._orchestrator.history(run.id)
    assert [(step.event, step.left, step.entered) for step in history[2:]] == [
        ("done.load", [], []),
        ("error.child", ["running"], ["caught"]),
    ]


async def test_a_sweep_gives_the_space_back(store, autojump_clock):
    machine = Machine("w", context=Notes)
    machine.final("done").on_entry(lambda book: emit(Note(text="x" * 50_000)))
    config = Config(name="short", retention="1h")
    async with open_orchestrator({"w": machine}, store=store, config=config) as jr2:
        for _ in range(100):
            await jr2.start("w")
    full = store.stat().st_size
    await trio.sleep(7200)
    async with open_orchestrator({"w": machine}, store=store, config=config):
        assert store.stat().st_size < full / 20
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
