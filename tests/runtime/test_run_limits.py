import pytest
import trio
from pydantic import BaseModel, Field

from jr2_trio import Config, Event, LoadError, Machine, RunLimit, effect, open_orchestrator
from jr2_trio.embed import open_embedded
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Conflict, NotFound, TooMany
from tests.restarts import until_killed


class Job(BaseModel):
    name: str
    repo: str = "one"


class Finish(Event):
    pass


class Explode(Event):
    pass


def gated():
    machine = Machine("job", context=Job, input=Job)
    waiting = machine.state("waiting")
    waiting.gate()
    waiting.on(Finish, to=machine.final("done"))
    waiting.on(Explode, do=lambda job, event: 1 / 0)
    return machine


class Bench:
    """A Workflow whose runs each work for 10 s, and a record of who was working."""

    def __init__(self):
        self.working, self.most, self.finished = set(), 0, []

        @effect(idempotent=True)
        async def work(name: str) -> None:
            self.working.add(name)
            self.most = max(self.most, len(self.working))
            try:
                await trio.sleep(10)
                self.finished.append(name)
            finally:
                self.working.discard(name)

        self.machine = Machine("job", context=Job, input=Job)
        call = self.machine.state("working").invoke(work, input=lambda job: job.name)
        call.on_ok(to=self.machine.final("done"))


def limited(*each):
    return Config(name="test", run_limits=[RunLimit(workflow="job", **limit) for limit in each or [{"live": 1}]])


async def live_names(jr2):
    await trio.sleep(1)
    return sorted(run.context["name"] for run in await jr2.runs() if not run.queued)


@pytest.mark.parametrize("killed_at", [0, 5, 10, 15])
async def test_three_runs_under_a_limit_of_one_all_finish_in_order_through_a_kill(tmp_path, autojump_clock, killed_at):
    bench = Bench()
    async with until_killed(bench.machine, tmp_path, config=limited()) as jr2:
        ids = [(await jr2.start("job", {"name": name})).id for name in "abc"]
        await trio.sleep(killed_at)
    async with until_killed(bench.machine, tmp_path, config=limited()) as jr2:
        assert [(await jr2.run(id).wait()).status for id in reversed(ids)] == ["done"] * 3
    assert (list(dict.fromkeys(bench.finished)), bench.most) == (["a", "b", "c"], 1)


async def test_a_limit_per_a_field_that_has_an_alias_tells_its_values_apart(tmp_path):
    class Aliased(BaseModel):
        repo_name: str = Field(alias="repoName")

    machine = Machine("job", context=Aliased, input=Aliased)
    machine.state("waiting").gate()
    machine.on(Finish, to=machine.final("done"))
    async with until_killed(machine, tmp_path, config=limited({"live": 1, "per": "repo_name"})) as jr2:
        runs = [await jr2.start("job", {"repoName": repo}) for repo in "aba"]
        assert [bool((await run.status()).queued) for run in runs] == [False, False, True]


class Crash(BaseException):
    pass


@pytest.mark.parametrize("point", range(1, 17))
async def test_a_crash_at_any_save_loses_no_queued_run_and_leaks_no_place(tmp_path, autojump_clock, point):
    bench, passed = Bench(), []

    def probe(where, run_id, effect):
        passed.extend([where] if where.endswith("save") else [])
        if len(passed) == point:
            raise Crash

    async def life(**options):
        async with open_embedded({"job": bench.machine}, store=tmp_path / "db", config=limited(), **options) as jr2:
            runs = [await jr2.start("job", {"name": name}, key=name) for name in "abc"]
            return [(await run.wait()).status for run in runs]

    with pytest.raises(BaseExceptionGroup) as crashed:
        await life(probe=probe)
    assert crashed.group_contains(Crash)
    assert await life() == ["done"] * 3
    assert (list(dict.fromkeys(bench.finished)), bench.most) == (["a", "b", "c"], 1)


async def test_a_cancel_frees_a_place_or_leaves_the_queue(tmp_path, autojump_clock):
    bench = Bench()
    async with until_killed(bench.machine, tmp_path, config=limited()) as jr2:
        a, b, c = [await jr2.start("job", {"name": name}) for name in "abc"]
        await trio.sleep(1)
        await b.cancel()
        await a.cancel()
        assert [(await run.wait()).status for run in (a, b, c)] == ["cancelled", "cancelled", "done"]
    assert (bench.finished, bench.most) == (["c"], 1)


async def test_a_full_key_holds_up_no_other_and_both_limits_outlast_a_kill(tmp_path, autojump_clock):
    config = limited({"live": 1, "per": "repo"}, {"live": 2})
    async with until_killed(gated(), tmp_path, config=config) as jr2:
        ids = {n: (await jr2.start("job", {"name": n, "repo": n[0]})).id for n in ("x1", "x2", "y1", "z1")}
    async with until_killed(gated(), tmp_path, config=config) as jr2:
        assert await live_names(jr2) == ["x1", "y1"]
        await jr2.run(ids["y1"]).send("waiting", Finish())
        assert await live_names(jr2) == ["x1", "z1"]
        await jr2.run(ids["x1"]).send("waiting", Finish())
        assert await live_names(jr2) == ["x2", "z1"]


async def test_a_queued_run_is_active_says_so_and_can_be_watched_until_its_gate_opens(tmp_path, autojump_clock):
    async with until_killed(gated(), tmp_path, config=limited()) as jr2, trio.open_nursery() as nursery:
        first, second = [await jr2.start("job", {"name": name}) for name in "ab"]
        status = await second.status()
        assert (status.status, status.queued, status.gates) == ("active", True, [])
        with pytest.raises(NotFound, match="is queued"):
            await second.send("waiting", Finish())
        with pytest.raises(Conflict, match="is queued"):
            await second.resume(upgrade=True)
        nursery.start_soon(second.wait_gate)
        await trio.sleep(1)
        await first.send("waiting", Finish())


async def test_a_run_in_error_frees_its_place_and_is_resumed_only_when_there_is_room(tmp_path, autojump_clock):
    async with until_killed(gated(), tmp_path, config=limited()) as jr2:
        first, second = [await jr2.start("job", {"name": name}) for name in "ab"]
        await first.send("waiting", Explode())
        assert await live_names(jr2) == ["b"]
        with pytest.raises(Conflict, match="at its limit"):
            await first.resume()
        await second.cancel()
        assert (await first.resume()).status == "error"
        await jr2.start("job", {"name": "c"})
        assert await live_names(jr2) == ["c"]


async def test_the_queue_follows_a_limit_that_is_raised_or_removed(tmp_path, autojump_clock):
    for config, live in [(limited(), "a"), (limited({"live": 2}), "ab"), (limited(), "ab"), (None, "abcd")]:
        async with until_killed(gated(), tmp_path, config=config) as jr2:
            for name in "abcd":
                await jr2.start("job", {"name": name}, key=name)
            assert await live_names(jr2) == list(live)


async def test_a_queued_run_whose_workflow_is_gone_drifts_and_keeps_its_input(tmp_path, autojump_clock):
    async with until_killed(gated(), tmp_path, config=limited()) as jr2:
        first, second = [await jr2.start("job", {"name": name}) for name in "ab"]
    async with until_killed([], tmp_path, on_drift="hold") as jr2:
        assert (await jr2.run(second.id).wait()).status == "drifted"
        await jr2.run(first.id).cancel()
    async with until_killed(gated(), tmp_path) as jr2:
        await jr2.run(second.id).resume()
        assert await live_names(jr2) == ["b"]


async def test_a_full_queue_refuses_a_start(tmp_path, autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_RUNS", 1)
    async with until_killed(gated(), tmp_path, config=limited()) as jr2:
        for name in "ab":
            await jr2.start("job", {"name": name})
        with pytest.raises(TooMany, match="are queued"):
            await jr2.start("job", {"name": "c"})
        assert len(await jr2.runs()) == 2


@pytest.mark.parametrize(
    ("limit", "problem"),
    [
        ({"workflow": "job", "live": 0}, "greater than or equal to 1"),
        ({"workflow": "jobs", "live": 1}, "There are: job"),
        ({"workflow": "job", "live": 1, "per": "repository"}, "It has: name, repo"),
    ],
)
async def test_a_wrong_limit_is_refused_at_load(tmp_path, limit, problem):
    with pytest.raises(LoadError, match=problem):
        async with open_orchestrator(
            {"job": gated()}, store=tmp_path / "db", config=Config(name="test", run_limits=[RunLimit(**limit)])
        ):
            pass
