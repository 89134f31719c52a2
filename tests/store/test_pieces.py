"""A large context is saved in pieces, and a step writes only those that it changed."""

import random
import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from jr2_trio import Machine, open_orchestrator, pool
from jr2_trio.records import Delete, MachineRow
from jr2_trio.store import pieces
from jr2_trio.store.schema import migrate
from jr2_trio.store.writes import commit
from tests.runtime.machines import Close, Note, notebook


@pytest.fixture
def db():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        migrate(db, "memory")
        yield db


def saved_and_read(db, context):
    commit(db, [[MachineRow(1, b"[]", b"{}", context)]])
    return pieces.whole(db, 1, b"[]", *db.execute("SELECT CAST(context AS BLOB) FROM machines").fetchone())


@pytest.mark.parametrize("alphabet", ["x", "abcdefgh", "aé日🙂"])
def test_any_edit_comes_back_whole_and_leaves_no_piece_behind(db, alphabet):
    chance, text = random.Random(alphabet), ""
    for _ in range(30):
        at, cut = chance.randint(0, len(text)), chance.choice([0, 1, 3000, 40_000])
        text = text[:at] + "".join(chance.choices(alphabet, k=chance.choice([0, 1, 500, 70_000]))) + text[at + cut :]
        context = f'"{text}"'.encode()
        assert saved_and_read(db, context) == context
        if len(context) > pieces.LARGE:
            assert db.execute("SELECT sum(length(text)) FROM pieces").fetchone() == (len(context),)
    commit(db, [[Delete(MachineRow, (1, b"[]"))]])
    assert db.execute("SELECT count(*) FROM pieces").fetchone() == (0,)


async def test_a_large_context_is_restored_and_a_lost_piece_is_damage_to_its_own_run(tmp_path):
    store, notes = tmp_path / "runs.db", [f"naïve {number}" for number in range(10_000)]
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        damaged, sound = [await jr2.start("w", {"notes": notes}) for _ in range(2)]
        await sound.send("open", Note(text="last"))
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("DELETE FROM pieces WHERE run = 1 AND number = 3")
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        assert "corrupt" in (await jr2.run(damaged.id).status()).reason
        await jr2.run(sound.id).send("open", Close())
        assert (await jr2.run(sound.id).wait()).output == [*notes, "last"]


class Items(BaseModel):
    count: int


@pytest.mark.long
async def test_what_a_list_pool_writes_for_an_item_does_not_grow_with_the_list(tmp_path, autojump_clock, monkeypatch):
    worker, connect, written = Machine("worker"), sqlite3.connect, []
    worker.state("working").after(1, to=worker.final("done", output="done"))
    listed = pool(worker, input=Items, items=lambda job: [{"text": f"{n:4}" * 125} for n in range(job.count)], cap=5)

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA wal_autocheckpoint = 0")  # so that the log holds all that was written
        return db

    monkeypatch.setattr(sqlite3, "connect", counting)
    for count in (400, 1600):
        async with open_orchestrator({"w": listed}, store=tmp_path / f"{count}.db") as jr2:
            assert len((await (await jr2.start("w", {"count": count})).wait()).output["items"]) == count
            written.append((tmp_path / f"{count}.db-wal").stat().st_size / count)
    assert written[1] < 1.5 * written[0]
