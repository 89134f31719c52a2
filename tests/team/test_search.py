"""What a search finds, and that it does no more work in a larger store."""

import sqlite3
from contextlib import closing

from jr2_trio import Machine, open_orchestrator
from jr2_trio.store.search import matching
from jr2_trio.wire.runs import RunFilter
from tests.benchmarks import approval, trials

SEARCHES = [
    (1, {"labels": {"team": "web", "ticket": "7"}, "status": None}),
    (20, {"labels": {"team": "web"}, "status": None}),
    (20, {"labels": {"team": "web"}, "status": "done", "workflow": "approval"}),
    (0, {"labels": {"team": "web"}, "status": "active"}),
    (0, {"labels": {"team": "web"}, "status": "failed"}),
    (0, {"labels": {"team": "web"}, "status": None, "caller": "ci"}),
]


async def instructions(store, size):
    """How many SQLite runs for each search."""
    async with open_orchestrator({"approval": approval.machine}, store=store) as jr2:
        run = await jr2.start("approval", labels={"ticket": 0, "team": "web"})
        await run.send("waiting", approval.Approve())
    ticket = "iif(key = 'ticket', n, value)"
    trials.copy_rows(store, "run", size - 1, {"run": "run + n", "id": trials.COPIED_ID, "value": ticket})
    ticks, counts = [], []
    with closing(sqlite3.connect(store)) as db:
        db.set_progress_handler(lambda: ticks.append(1), 1)
        for expected, which in SEARCHES:
            ticks.clear()
            assert len(matching(db, RunFilter(**which, limit=20), ["approval"], None).ids) == expected
            counts.append(len(ticks))
    return counts


async def test_a_state_is_found_by_the_name_of_its_gate_and_a_machines_name_is_no_state(tmp_path):
    outer = Machine("outer")
    outer.state("running").invoke(approval.machine, id="body").on_ok(to=outer.final("done"))
    async with open_orchestrator({"outer": outer}, store=tmp_path / "db") as jr2:
        gate = await (await jr2.start("outer")).wait_gate()
        names = [gate.gate, "waiting", "running", "body", "ody.waiting", "other.waiting", "body.running"]
        assert [name for name in names if await jr2.runs(state=name)] == ["body.waiting", "waiting", "running"]


async def test_a_search_takes_the_same_instructions_among_ten_times_the_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)
    assert await instructions(tmp_path / "large.db", 10_000) == await instructions(tmp_path / "usual.db", 1000)
