import gc
import shutil
import sys
import weakref
from contextlib import closing

import pytest
import trio

from jr2_trio import LoadError
from jr2_trio.assembly.check import check_package
from jr2_trio.assembly.package import Package
from jr2_trio.assembly.staging import stage
from jr2_trio.cli.check import fit_of_runs
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound, Unprocessable
from tests.needs import ROOT

from .instances import DONE, ORDER, WRAPPER, chart, finish, order, serving, staged, start, write

RENAMED = (
    ORDER.replace('state("waiting")', 'state("review", was="waiting")')
    .replace('    item: str = "tea"', '    item: str = "tea"\n    count: int')
    .replace("{order.item}", "{order.count} {order.item}")
    .replace("input=Order)", "input=Order, version=2)")
)
MIGRATION = "\n\n@machine.migration(from_version=1)\ndef count(saved):\n    saved['count'] = {}\n"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "instance", order("old"))


def on_disk(state):
    return sorted(path.name for path in (state / "assemblies").iterdir() if path.name != ".jr2")


async def test_a_run_keeps_its_own_siblings_across_a_publish_and_a_restart(state, root):
    async with serving(state, root) as (jr2, publisher):
        first, second = await start(jr2), await start(jr2)
        old = publisher.assembly.record.hash
        published = await publisher.publish(staged(root, order("new")))
        assert [(held.hash, set(held.runs)) for held in published.held] == [
            (published.hash, set()),
            (old, {first, second}),
        ]
        assert await finish(jr2, await start(jr2)) == "new tea"
        assert await finish(jr2, first) == "old tea"
    async with serving(state) as (jr2, publisher):
        assert await finish(jr2, second) == "old tea"
        newest = await publisher.publish(staged(root, order("newest")))
        assert on_disk(state) == sorted([newest.hash, f"{newest.hash}.json", "current"])


async def test_200_parked_runs_are_not_disturbed_and_then_upgrade_over_a_rename_and_a_new_field(state, root):
    async with serving(state, root) as (jr2, publisher):
        runs = [await start(jr2, item=str(n)) for n in range(200)]
        before = [await jr2.status(run) for run in runs]
        new = await publisher.publish(staged(root, order("new", RENAMED + MIGRATION.format(3))))
        assert [await jr2.status(run) for run in runs] == before
        for run in runs:
            report = await jr2.resume(run, upgrade=True)
            assert (report.value, report.assembly) == ("review", new.hash)
    async with serving(state) as (jr2, publisher):
        assert [await finish(jr2, run) for run in runs] == [f"new 3 {n}" for n in range(200)]


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (RENAMED + MIGRATION.format("1 / 0"), "ZeroDivisionError"),
        (RENAMED, "count"),
        (ORDER.replace('"waiting"', '"review"'), 'give the new one was="waiting"'),
    ],
    ids=["migration raises", "no migration", "no was"],
)
async def test_an_upgrade_that_does_not_fit_leaves_the_run_untouched(state, root, source, why):
    async with serving(state, root) as (jr2, publisher):
        run = await start(jr2)
        before = await jr2.status(run)
        await publisher.publish(staged(root, order("new", source)))
        with pytest.raises(Conflict, match=why):
            await jr2.resume(run, upgrade=True)
        assert await jr2.status(run) == before
    async with serving(state) as (jr2, _):
        assert await finish(jr2, run) == "old tea"


CHARGING = """
from pathlib import Path

from pydantic import BaseModel

from jr2_trio import Machine, effect


class Job(BaseModel):
    tally: str


@effect
async def charge(tally: str) -> int:
    with Path(tally).open("a") as file:
        return file.write("x")


machine = Machine("pay", context=Job, input=Job)
call = machine.state("charging").invoke(charge, input=lambda job: job.tally)
call.on_outcome(to=machine.final("paid"), do=lambda job, outcome: 1 / 0)
"""


async def test_a_run_that_ended_in_error_holds_its_assembly_and_resumes_on_mended_code_with_no_effect_repeated(
    state, root, tmp_path
):
    async with serving(state, write(root, {"workflows/pay.py": CHARGING})) as (jr2, publisher):
        run = await start(jr2, "pay", tally=str(tmp_path / "tally"))
        assert (await jr2.wait_ended(run)).status == "error"
        mended = await publisher.publish(staged(root, {"workflows/pay.py": CHARGING.replace("1 / 0", "1")}))
        assert mended.held[1].runs == [run]
    async with serving(state) as (jr2, _):
        with pytest.raises(Conflict, match="would end in error again"):
            await jr2.resume(run, dry_run=True)
        assert (await jr2.resume(run, upgrade=True, dry_run=True)).status == "done"
        assert (await jr2.status(run)).status == "error"
        await jr2.resume(run, upgrade=True)
        assert (await jr2.wait_ended(run)).status == "done"
    assert (tmp_path / "tally").read_text() == "x"


async def test_a_refused_publish_leaves_nothing_behind(state, root):
    async with serving(state, root) as (jr2, publisher):
        before, modules = on_disk(state), {name for name in sys.modules if "jr2_assembly" in name}
        with pytest.raises(LoadError, match=r"NameError.*\(workflows/b\.py:1\)"):
            await publisher.publish(staged(root, {"workflows/b.py": "oops", **order("new")}))
        assert (on_disk(state), {name for name in sys.modules if "jr2_assembly" in name}) == (before, modules)
        assert await finish(jr2, await start(jr2)) == "old tea"


async def test_a_publish_swaps_the_config_for_every_run(state, root):
    async with serving(state, root) as (jr2, publisher):
        config = 'from jr2_trio import Config\nconfig = Config(name="next")'
        await publisher.publish(staged(root, {"jr2_config.py": config}))
        assert jr2.config.name == "next"


async def test_going_back_to_a_held_assembly_reuses_it(state, root):
    async with serving(state, root) as (jr2, publisher):
        run, old = await start(jr2), stage(root)
        new = await publisher.publish(staged(root, order("new")))
        back = await publisher.publish(old)
        assert ([held.runs for held in back.held], back.collected) == ([[run]], [new.hash])
        assert (await publisher.publish(old)).unchanged


async def test_with_no_usable_assembly_nothing_is_restored_until_a_publish(state, root):
    async with serving(state, root) as (jr2, _):
        run = await start(jr2)
    (state / "assemblies/current").unlink()
    async with serving(state) as (jr2, publisher):
        assert (jr2.workflows, (await publisher.view()).current) == ({}, None)
        assert ((await jr2.status(run)).status, list(jr2.restored.stalled)) == ("active", [run])
        await publisher.publish(staged(root, order("new")))
        assert await finish(jr2, run) == "old tea"


async def parked_under_an_old_assembly(state, root):
    async with serving(state, root) as (jr2, publisher):
        run, old = await start(jr2), publisher.assembly.record.hash
        await publisher.publish(staged(root, order("new")))
    return run, state / "assemblies" / old


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (shutil.rmtree, "is missing"),
        (lambda tree: (tree / "workflows/order.py").unlink(), "has no Workflow order"),
        (lambda tree: (tree / "workflows/order.py").write_text("oops"), "no longer imports: NameError"),
    ],
)
async def test_a_run_whose_assembly_is_lost_drifts_and_can_be_upgraded(state, root, damage, why):
    run, tree = await parked_under_an_old_assembly(state, root)
    damage(tree)
    async with serving(state) as (jr2, _):
        status = await jr2.wait_ended(run)
        assert status.status == "drifted"
        assert f"its Assembly {tree.name} {why}" in status.reason
        await jr2.resume(run, upgrade=True)
        assert await finish(jr2, run) == "new tea"


@pytest.mark.parametrize(
    ("file", "damage"), [("{}.json", "{"), ("{}/workflows/order.py", "import a_library_that_is_gone")]
)
async def test_a_corrupt_record_or_a_missing_dependency_leaves_the_run_live(state, root, file, damage):
    run, tree = await parked_under_an_old_assembly(state, root)
    path = tree.parent / file.format(tree.name)
    whole = path.read_text()
    path.write_text(damage)
    async with serving(state) as (jr2, publisher):
        await publisher.publish(staged(root, order("newer")))
        assert ((await jr2.status(run)).status, list(jr2.restored.stalled)) == ("active", [run])
    path.write_text(whole)
    async with serving(state) as (jr2, _):
        assert await finish(jr2, run) == "old tea"


async def test_runs_go_on_under_another_release_of_jr2(state, root):
    run, tree = await parked_under_an_old_assembly(state, root)
    for record in tree.parent.glob("*.json"):
        record.write_text(record.read_text().replace('"kitVersion":"', '"kitVersion":"0.0.'))
    async with serving(state) as (jr2, _):
        assert await finish(jr2, run) == "old tea"


@pytest.mark.long
async def test_a_kill_at_any_point_of_a_publish_leaves_the_old_or_the_new_assembly_whole(state, root, tmp_path):
    run, _ = await parked_under_an_old_assembly(state, root)
    hashes = [stage(root).hash, staged(root, order("newest")).hash]
    command = [sys.executable, "-m", "tests.assembly.killed_publish", state, root, tmp_path / "killed"]
    await trio.run_process(command, cwd=ROOT)
    seen = []
    for killed in sorted((tmp_path / "killed").iterdir(), key=lambda path: int(path.name)):
        async with serving(killed) as (jr2, publisher):
            seen.append(hash := publisher.assembly.record.hash)
            assert stage(killed / "assemblies" / hash).hash == hash
            assert await finish(jr2, run) == "old tea"
            await publisher.publish(staged(tmp_path / "next", {}))
        assert len(on_disk(killed)) == 3
    assert seen == sorted(seen, key=hashes.index)
    assert min(map(seen.count, hashes)) > 5


async def test_publishing_again_and_again_keeps_no_old_code(state, root):
    async with serving(state, write(root, {"workflows/w.py": WRAPPER})) as (jr2, publisher):
        models, sizes = [], []
        for n in range(20):
            await publisher.publish(staged(root, order(str(n)) | {"workflows/w/a.chart.json": chart(n)}))
            assert await finish(jr2, await start(jr2)) == f"{n} tea"
            assert await finish(jr2, await start(jr2, "w/a"), "yes") == str(n)
            models += [weakref.ref(each.chart.source.input_model) for each in jr2.workflows.values()]
            sizes.append((len(sys.modules), len(sys.meta_path), len(sys.path_importer_cache)))
        await publisher.publish(staged(root, order("last")))
        gc.collect()
        assert [model for model in models if model() is not None] == []
        assert sizes[1] == sizes[-1]


async def test_the_runs_of_a_closed_store_are_checked_with_no_file_written(state, root):
    async with serving(state, root) as (jr2, _):
        run = await start(jr2)
    files = set(state.rglob("*"))
    with closing(Package(write(root, order("new", RENAMED)), "test")) as package:
        warning, summary = fit_of_runs(state / "store.db", check_package(package))
    assert f"live runs of order would not fit this code ({run[:8]})" in warning
    assert "@machine.migration(from_version=1)" in warning
    assert summary.startswith("live runs: 0 of 1 would fit")
    assert set(state.rglob("*")) == files


# Named Charts


async def test_a_runtime_chart_outlives_a_restart_and_its_runs_keep_their_own_text(state, root):
    async with serving(state, write(root, {"workflows/w.py": WRAPPER})) as (jr2, publisher):
        await publisher.put_chart("w", "a", chart("first"))
        first = await start(jr2, "w/a")
        await publisher.put_chart("w", "a", chart("second"))
    async with serving(state) as (jr2, publisher):
        by_name = [await start(jr2, "w", chart={"name": name}) for name in ("a", "w/a")]
        with pytest.raises(BadRequest, match="brings its own Chart"):
            await start(jr2, "w/a", chart=chart("third"))
        await publisher.delete_chart("w/a")
    async with serving(state) as (jr2, _):
        assert [await finish(jr2, run, "yes") for run in (first, *by_name)] == ["first", "second", "second"]
        missed = await jr2.wait_ended(await start(jr2, "w", chart={"name": "a"}))
        assert 'no Chart that can run is named "a"' in missed.output


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"workflows/w.py": WRAPPER.replace("gate=True, ", "")}, '"gate" is not lent'),
        ({"workflows/w.py": DONE}, "takes a Chart"),
    ],
    ids=["not lent", "no wrapper"],
)
async def test_a_runtime_chart_that_a_publish_breaks_is_kept_until_another_cures_it(state, root, files, why):
    good = staged(root, {"workflows/w.py": WRAPPER})
    async with serving(state, root) as (jr2, publisher):
        await publisher.put_chart("w", "a", chart("kept"))
        [stuck] = (await publisher.publish(staged(root, files))).charts.unrunnable
        assert (stuck.name, why in stuck.reason) == ("w/a", True)
        with pytest.raises(Conflict, match=why):
            await start(jr2, "w/a")
        assert (await publisher.publish(good)).charts is None
        assert await finish(jr2, await start(jr2, "w/a"), "yes") == "kept"


async def test_a_chart_file_shadows_a_runtime_chart_and_cannot_be_put_or_deleted(state, root):
    async with serving(state, write(root, {"workflows/w.py": WRAPPER})) as (jr2, publisher):
        await publisher.put_chart("w", "a", chart("kept"))
        published = await publisher.publish(staged(root, {"workflows/w/a.chart.json": chart("file")}))
        assert published.workflows == ["order", "w", "w/a"]
        assert "file of the Instance has this name" in published.charts.unrunnable[0].reason
        assert await finish(jr2, await start(jr2, "w/a"), "yes") == "file"
        with pytest.raises(Conflict, match="is a file of the Instance"):
            await publisher.put_chart("w", "a", chart("again"))
        await publisher.delete_chart("w/a")
        with pytest.raises(Conflict, match="is a file of the Instance"):
            await publisher.delete_chart("w/a")
        with pytest.raises(NotFound):
            await publisher.delete_chart("w/b")
        with pytest.raises(Conflict, match="order has no OpenBody"):
            await publisher.put_chart("order", "a", chart(""))
        with pytest.raises(Unprocessable):
            await publisher.put_chart("w", "b", {})
