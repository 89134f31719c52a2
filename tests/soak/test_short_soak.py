import pytest

from tests.needs import need_tool

from .soak import VICTIMS, Soak

pytestmark = pytest.mark.long


async def test_kills_of_every_process_under_load_break_no_guarantee(tmp_path):
    need_tool("bwrap")
    evidence = await Soak(tmp_path, seed=1).run(kills=6)
    assert not any(evidence.faults().values()), evidence.report()
    assert all(evidence.kills[victim] for victim in VICTIMS), evidence.report()
    assert {label.partition("/")[0] for label in evidence.seen} == {"function", "http", "dispatch", "command", "pick"}
    assert any(task.pushed for task in evidence.tasks.values()), evidence.report()


@pytest.mark.parametrize(
    ("guard", "fault"),
    [
        ("openings", "pushed commits that their approver had not seen"),
        ("checkpoints", "files that are neither in the remote nor in an export"),
    ],
)
async def test_it_fails_when_a_guard_is_taken_out(tmp_path, guard, fault):
    need_tool("bwrap")
    evidence = await Soak(tmp_path, seed=1, without=guard).run(kills=0)
    assert [name for name, found in evidence.faults().items() if found] == [fault], evidence.report()
