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
