"""What a restored store holds besides its live runs. The journey through `jr2 backup` is in the conformance suite."""

import sqlite3
from contextlib import closing

import pytest
import trio

from jr2_trio import Config, Conflict, Notify, RunLimit, open_orchestrator
from jr2_trio.actors import command
from jr2_trio.store.offline import copy_store
from jr2_trio.triggers import notices
from tests.runtime.machines import Close, notebook

DAY = 86400


def opened(store, **settings):
    return open_orchestrator(
        {"w": notebook()}, store=store, config=Config(name="test", console_url="http://127.0.0.1", **settings)
    )


async def test_duties_and_the_sweep_wait_and_a_dry_run_lets_nothing_go(tmp_path, autojump_clock, monkeypatch):
    ended = []

    async def end(services, data, cause):
        ended.append(data["run"])

    monkeypatch.setattr(command, "end", end)
    async with opened(tmp_path / "db") as jr2:
        ids = [(await jr2.start("w")).id for _ in range(3)]
        for run_id in ids:
            await jr2.run(run_id).cancel()
    with closing(sqlite3.connect(tmp_path / "db")) as db, db:  # as a kill just after two of the cancels would leave it
        rows = "SELECT run, 99, 'command', 'job', json_object('run', id), 'cancel' FROM runs WHERE run < 3"
        db.execute(f"INSERT INTO duties (run, serial, kind, key, data, cause) {rows}")
    copy_store(tmp_path / "db", tmp_path / "copy")
    await trio.sleep(30 * DAY)

    async with opened(tmp_path / "copy") as jr2:
        assert (await jr2.resume_all(dry_run=True)).run_ids == sorted(ids[:2])
        assert (await jr2.run(ids[0]).resume(dry_run=True)).was_held
        await trio.sleep(60)
        assert (ended, len(await jr2.runs(status=None))) == ([], 3)
        await jr2.run(ids[0]).resume()
        await trio.sleep(60)
        assert ended == ids[:1]
        assert (await jr2.resume_all()).run_ids == [ids[1]]
    async with opened(tmp_path / "copy") as jr2:
        assert (ended, await jr2.runs(status=None)) == (ids[:2], [])


async def test_notices_wait_for_all_to_be_resumed(tmp_path, autojump_clock, monkeypatch):
    posted = []

    async def never(*_, now):
        await trio.sleep_forever()

    async def post(receiver, id, notice, *, now):
        posted.append(notice.data.run_id)

    monkeypatch.setenv("CHAT", "http://127.0.0.1/unused")
    monkeypatch.setattr(notices, "_post", never)
    async with opened(tmp_path / "db", notify=(notify := [Notify(name="chat", url="CHAT")])) as jr2:
        run = await jr2.start("w")
        copy_store(tmp_path / "db", tmp_path / "copy")
    monkeypatch.setattr(notices, "_post", post)
    async with opened(tmp_path / "copy", notify=notify) as jr2:
        await trio.sleep(60)
        assert posted == []
        await jr2.resume_all()
        await trio.sleep(60)
        assert posted == [run.id]


async def test_a_held_run_keeps_its_place_and_a_queued_one_is_let_go_by_itself(tmp_path, autojump_clock):
    limit = [RunLimit(workflow="w", live=1)]
    async with opened(tmp_path / "db", run_limits=limit) as jr2:
        ids = [(await jr2.start("w")).id for _ in range(3)]
        copy_store(tmp_path / "db", tmp_path / "copy")
    async with opened(tmp_path / "copy", run_limits=limit) as jr2:
        live, passed, queued = map(jr2.run, ids)
        with pytest.raises(Conflict, match="it is held"):
            await live.send("open", Close())
        await queued.resume()
        await trio.sleep(60)
        assert (await queued.status()).queued
        await live.cancel()
        await queued.send(await queued.wait_gate(), Close())
        await trio.sleep(60)
        assert "it is held" in (await passed.status()).reason
    async with opened(tmp_path / "copy", run_limits=limit) as jr2:
        assert (await jr2.resume_all()).run_ids == [passed.id]
        assert (await jr2.run(passed.id).wait_gate()).gate == "open"
