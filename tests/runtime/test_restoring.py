import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from jr2_trio import Jr2Error, Machine, RequestError, open_orchestrator

from .machines import Close, Note, Notes, notebook


@pytest.fixture
async def parked(tmp_path):
    store = tmp_path / "runs.db"
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        run = await jr2.start("w", {"notes": ["kept"]})
    return store, run.id


def dump(store):
    with closing(sqlite3.connect(store)) as db:
        return list(db.iterdump())


def renamed(context=Notes, version=1, **was):
    machine = Machine("notebook", context=context, version=version)
    state = machine.state("writing", **was)
    state.gate()
    state.on(Close, to=machine.final("closed", output=lambda book: book))
    return machine


def grown(version=1):
    machine = Machine("notebook", context=Notes, version=version)
    state, closed = machine.state("open"), machine.final("closed")
    state.gate()
    state.on(Note, to=closed)
    return machine


class Titled(BaseModel):
    title: str
    lines: list[str]


@pytest.mark.parametrize(
    ("workflows", "advice"),
    [
        (lambda: {"w": renamed()}, 'was="open"'),
        (lambda: {"w": grown()}, "raise the Machine's version="),
        (lambda: {"w": renamed(Titled, was="open")}, "@machine.migration"),
        (lambda: {"other": notebook()}, 'no Workflow "w"'),
    ],
)
async def test_opening_with_code_that_does_not_fit_lists_the_runs_and_writes_nothing(
    parked, autojump_clock, workflows, advice
):
    store, run_id = parked
    before = dump(store)
    with pytest.raises(Jr2Error) as refusal:
        async with open_orchestrator(workflows(), store=store):
            pass
    assert run_id in str(refusal.value)
    assert advice in str(refusal.value)
    assert dump(store) == before


async def test_a_held_run_is_drifted_says_why_and_resumes_once_the_code_fits(parked, autojump_clock):
    store, run_id = parked
    async with open_orchestrator({"w": renamed()}, store=store, on_drift="hold") as jr2:
        status = await jr2.run(run_id).wait()
        assert (status.status, status.value, status.context) == ("drifted", "open", {"notes": ["kept"]})
        assert '"open"' in status.reason
        assert await jr2.runs() == []
        with pytest.raises(RequestError, match="was not changed"):
            await jr2.run(run_id).resume(upgrade=True)
        with pytest.raises(RequestError, match="was not changed") as refusal:
            await jr2.run(run_id).resume()
        assert "upgrade" not in str(refusal.value), "a program that embeds jr2 has no other code to try"
    async with open_orchestrator({"w": renamed(was="open")}, store=store) as jr2:
        report = await jr2.run(run_id).resume(upgrade=True)
        assert (report.was, report.changes) == ("drifted", ["notebook: state open is now writing"])
        await jr2.run(run_id).send("writing", Close())
        assert (await jr2.run(run_id).wait()).output == {"notes": ["kept"]}


async def test_a_drifted_run_can_be_cancelled(parked, autojump_clock):
    store, run_id = parked
    async with open_orchestrator({"w": renamed()}, store=store, on_drift="hold") as jr2:
        await jr2.run(run_id).wait()
        await jr2.run(run_id).cancel()
        assert (await jr2.run(run_id).status()).status == "cancelled"


async def test_a_rename_and_a_migration_carry_a_run_over_once(parked, autojump_clock):
    store, run_id = parked
    machine, migrated = renamed(Titled, version=2, was="open"), []

    @machine.migration(from_version=1)
    def add_title(context):
        migrated.append(dict(context))
        context.update(title="untitled", lines=context.pop("notes"))

    for _ in range(2):
        async with open_orchestrator({"w": machine}, store=store) as jr2:
            status = await jr2.run(run_id).status()
    assert (status.value, status.context) == ("writing", {"title": "untitled", "lines": ["kept"]})
    assert migrated == [{"notes": ["kept"]}]


async def test_a_migration_that_fails_leaves_the_stored_run_untouched(parked, autojump_clock):
    store, _ = parked
    before = dump(store)
    machine = renamed(Titled, version=2, was="open")
    machine.migration(from_version=1)(lambda context: context.clear() or 1 / 0)
    with pytest.raises(Jr2Error, match="ZeroDivisionError"):
        async with open_orchestrator({"w": machine}, store=store):
            pass
    assert dump(store) == before


async def test_raising_the_version_carries_runs_into_a_changed_shape(parked, autojump_clock):
    store, run_id = parked
    async with open_orchestrator({"w": grown(version=2)}, store=store) as jr2:
        await jr2.run(run_id).send("open", Note(text="now this ends it"))
        assert (await jr2.run(run_id).wait()).status == "done"
