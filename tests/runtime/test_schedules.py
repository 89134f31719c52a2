from contextlib import asynccontextmanager
from datetime import datetime

import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Config, LoadError, Machine, Schedule, open_orchestrator
from jr2_trio.embed import open_embedded

HOUR = 3600


class Firing(BaseModel):
    at: str = ""


def lasting(seconds):
    machine = Machine("job", context=Firing, input=Firing)
    machine.state("working").after(seconds, to=machine.final("done"))
    return machine


def scheduled(cron, **more):
    fields = {"name": "tick", "workflow": "job", "input": lambda at: {"at": f"{at:%d %H:%M%z}"}, **more}
    return Config(name="test", schedules=[Schedule(cron=cron, **fields)])


@pytest.fixture
def life(tmp_path):
    """An Orchestrator that starts at that wall time, and is killed when the block is left."""

    @asynccontextmanager
    async def life(time, config, *, run_lasts=1, **options):
        offset = datetime.fromisoformat(time).timestamp() - trio.current_time()
        options |= {"store": tmp_path / "db", "config": config, "wall_clock": lambda: offset + trio.current_time()}
        with trio.CancelScope() as scope:
            async with open_embedded({"job": lasting(run_lasts)}, **options) as jr2:
                await trio.sleep(1)
                yield jr2
                scope.cancel()

    return life


async def fired(jr2, after=0):
    await trio.sleep(after)
    return [run.context["at"] for run in reversed(await jr2.runs(status=None))]


async def test_a_schedule_fires_under_a_plain_virtual_clock(tmp_path, autojump_clock):
    async with open_orchestrator({"job": lasting(1)}, store=tmp_path / "db", config=scheduled("0 9 * * *")) as jr2:
        assert [at[3:] for at in await fired(jr2, 3 * 24 * HOUR)] == ["09:00+0000"] * 3


async def test_a_time_that_daylight_saving_skips_fires_once_when_the_clocks_change(life, autojump_clock):
    async with life("2030-03-10T00:00-05:00", scheduled("30 2 * * *", timezone="America/New_York")) as jr2:
        assert await fired(jr2, 4 * HOUR) == ["10 03:00-0400"]


async def test_a_time_that_comes_twice_fires_once_even_with_a_restart_between_the_two(life, autojump_clock):
    config = scheduled("30 1 * * *", timezone="America/New_York")
    async with life("2030-11-03T01:00-04:00", config) as jr2:
        assert await fired(jr2, 0.9 * HOUR) == ["03 01:30-0400"]
    async with life("2030-11-03T01:15-05:00", config) as jr2:
        assert await fired(jr2, HOUR) == ["03 01:30-0400"]
    async with life("2030-11-04T01:29-05:00", config) as jr2:
        assert await fired(jr2, 120) == ["03 01:30-0400", "04 01:30-0500"]


async def test_an_hourly_schedule_fires_in_both_of_the_hours_that_share_a_name(life, autojump_clock):
    async with life("2030-11-03T00:30-04:00", scheduled("0 * * * *", timezone="America/New_York")) as jr2:
        assert await fired(jr2, 3 * HOUR) == ["03 01:00-0400", "03 01:00-0500", "03 02:00-0500"]


@pytest.mark.parametrize(("missed", "hours"), [("skip", []), ("latest", [3]), ("all", [1, 2, 3])])
async def test_missed_firings_are_made_up_for_once_as_the_policy_says(life, autojump_clock, missed, hours):
    config = scheduled("0 * * * *", missed=missed, overlap="allow")
    async with life("2030-01-01T00:30Z", config) as jr2:
        assert await fired(jr2) == []
    for restart in ("2030-01-01T03:30Z", "2030-01-01T03:31Z", "2030-01-01T00:59:58Z"):  # the last is a clock set back
        async with life(restart, config) as jr2:
            assert await fired(jr2, 5) == [f"01 0{hour}:00+0000" for hour in hours]


async def test_a_schedule_fires_again_once_a_clock_that_ran_a_year_ahead_is_put_right(life, autojump_clock, caplog):
    config = scheduled("0 * * * *", missed="skip")
    for time in ("2030-01-01T00:30Z", "2031-01-01T00:30Z"):
        async with life(time, config) as jr2:
            assert await fired(jr2, 4) == []
    async with life("2030-01-01T00:31Z", config) as jr2:
        assert await fired(jr2, HOUR) == ["01 01:00+0000"]
    assert "has gone back" in caplog.text


async def test_a_year_away_makes_up_for_only_the_latest_hundred_firings(life, autojump_clock):
    config = scheduled("* * * * *", missed="all", overlap="allow")
    async with life("2030-01-01T00:00:30Z", config):
        pass
    async with life("2031-01-01T01:40:30Z", config) as jr2:
        times = await fired(jr2)
    assert (len(times), times[0], times[-1]) == (100, "01 00:01+0000", "01 01:40+0000")


@pytest.mark.parametrize("between", [scheduled("5 * * * *", missed="skip"), Config(name="test")])
async def test_a_schedule_that_was_changed_or_removed_has_missed_nothing(life, autojump_clock, between):
    config = scheduled("0 * * * *")
    for time, each in [("00:30", config), ("01:30", between), ("02:30", config)]:
        async with life(f"2030-01-01T{time}Z", each) as jr2:
            assert await fired(jr2) == []


@pytest.mark.parametrize(
    ("overlap", "statuses"), [("skip", ["active"]), ("allow", ["active"] * 2), ("cancel", ["active", "cancelled"])]
)
async def test_an_overlapping_firing_follows_the_policy_across_a_kill(life, autojump_clock, overlap, statuses):
    for time in ("2030-01-01T00:59Z", "2030-01-01T01:59Z"):
        async with life(time, scheduled("0 * * * *", overlap=overlap), run_lasts=2 * HOUR) as jr2:
            await trio.sleep(120)
            runs = await jr2.runs(status=None)
    assert [run.status for run in runs] == statuses


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    ("point", "overlap", "back"),
    [
        ("before-save", "allow", "01:05"),
        ("after-save", "allow", "01:05"),
        ("after-save", "cancel", "01:05"),
        ("after-save", "skip", "02:05"),
    ],
)
async def test_a_crash_as_a_firing_starts_its_run_leaves_exactly_one(life, autojump_clock, point, overlap, back):
    def probe(where, run_id, effect):
        if where == point:
            raise Crash

    config = scheduled("0 * * * *", overlap=overlap)
    with pytest.raises(BaseExceptionGroup) as crashed:
        async with life("2030-01-01T00:59Z", config, probe=probe, run_lasts=2 * HOUR):
            await trio.sleep(120)
    assert crashed.group_contains(Crash)
    async with life(f"2030-01-01T{back}Z", config, run_lasts=2 * HOUR) as jr2:
        assert await fired(jr2) == ["01 01:00+0000"]
        assert len(await jr2.runs()) == 1


async def test_an_input_function_that_fails_loses_only_its_own_firing(life, autojump_clock, caplog):
    def input(at):
        return [{"at": 7}, "text", {"at": "fine"}][at.hour - 2] if at.hour > 1 else 1 / 0

    async with life("2030-01-01T00:30Z", scheduled("0 * * * *", input=input)) as jr2:
        assert await fired(jr2, 4 * HOUR) == ["fine"]
    assert caplog.text.count("no run was started") == 3


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"cron": "@daily"}, "wrong number of fields"),
        ({"timezone": "Europe"}, "no time zone"),
        ({"timezone": "../etc"}, "no time zone"),
        ({"workflow": "jobs"}, "There are: job"),
        ({"input": {"at": 7}}, "at: Input should be a valid string"),
    ],
)
async def test_a_wrong_schedule_is_refused_at_load(tmp_path, fields, problem):
    with pytest.raises(LoadError, match=problem):
        async with open_orchestrator(
            {"job": lasting(1)}, store=tmp_path / "db", config=scheduled(**{"cron": "0 * * * *", **fields})
        ):
            pass
