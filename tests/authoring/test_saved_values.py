"""Whatever a run saves can be restored, and is the same when it is."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from jr2_trio import Event, Machine, open_orchestrator
from jr2_trio.testing import simulate
from jr2_trio.wire.bodies import is_deeper
from jr2_trio.wire.limits import VALUE_DEPTH

BERLIN = ZoneInfo("Europe/Berlin")
BEFORE_THE_CHANGE = datetime(2026, 3, 28, 10, tzinfo=BERLIN)


@dataclass
class Meeting:
    at: datetime


class Diary(BaseModel):
    when: datetime | None = None
    meetings: dict[str, list[Meeting]] = {}
    zone: ZoneInfo = BERLIN
    anything: Any = None


class Go(Event): ...


def after_setting(field, value):
    machine = Machine("m", context=Diary)
    machine.on(Go, do=lambda diary, go: setattr(diary, field, value))
    sim = simulate(machine)
    sim.send(Go())
    return sim


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    ("field", "value", "path"),
    [
        ("when", BEFORE_THE_CHANGE, "context.when"),
        ("meetings", {"ann": [Meeting(BEFORE_THE_CHANGE)]}, "context.meetings.ann.0.at"),
    ],
)
def test_a_time_whose_zone_would_become_an_offset_is_a_defect(field, value, path):
    assert f"{path} would come back from JSON with a fixed offset" in str(after_setting(field, value).fault)


def test_a_time_in_utc_with_its_zone_beside_it_keeps_its_hour_across_the_change_of_clocks():
    diary = after_setting("when", BEFORE_THE_CHANGE.astimezone(UTC)).context
    next_day = diary.when.astimezone(diary.zone) + timedelta(days=1)
    assert next_day.isoformat() == "2026-03-29T10:00:00+02:00"


@pytest.mark.parametrize("levels", [VALUE_DEPTH, 198])
def test_a_context_that_nests_past_the_limit_is_a_defect(levels):
    assert f"limit of {VALUE_DEPTH} levels" in str(after_setting("anything", nested(levels)).fault)


@pytest.mark.parametrize(("levels", "status"), [(VALUE_DEPTH - 2, "active"), (VALUE_DEPTH, "error"), (198, "error")])
async def test_a_deep_value_in_a_gate_is_either_refused_or_restored(tmp_path, levels, status):
    machine = Machine("m")
    waiting = machine.state("waiting")
    waiting.gate(meta=lambda context: {"deep": nested(levels)})
    waiting.on(Go, to=machine.final("done"))
    async with open_orchestrator({"m": machine}, store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("m")
    async with open_orchestrator({"m": machine}, store=tmp_path / "runs.db") as jr2:
        restored = await jr2.run(run.id).status()
    assert restored.status == status
    if status == "active":
        assert restored.gates[0].meta == {"deep": nested(levels)}
    else:
        assert f"limit of {VALUE_DEPTH} levels" in restored.fault


def depth_of(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


TEXT = st.text('[]{}"\\\x01ÿ', max_size=6)


@settings(derandomize=True, database=None, deadline=None)
@given(st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8))
def test_brackets_and_quotes_inside_strings_are_not_nesting(value):
    text = json.dumps([value], ensure_ascii=False).encode()
    assert is_deeper(text, depth_of(value))
    assert not is_deeper(text, depth_of(value) + 1)
