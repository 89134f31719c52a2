"""A pod's Worktrees are reached through its Harness, which runs the same scripts as the local back end."""

import pytest

from jr2_trio.sandbox.attaching import capture_input
from jr2_trio.sandbox.work.capturing import Capture, first_record
from tests.git_servers import make_origin

from .rig import open_rig, output, ready, spec_of


@pytest.mark.long
async def test_a_harness_surveys_its_worktree(tmp_path, monkeypatch):
    async with open_rig(tmp_path) as sandboxes:
        attached = await ready(sandboxes, spec := spec_of(app=make_origin(tmp_path / "app.git")))
        async with sandboxes.open_harness(spec.name) as harness:

            async def as_in_a_pod(name, verb, order, ids, write, **_):
                answer = await harness.http.post(f"/worktrees/{verb}", content=capture_input(order, ids), timeout=60)
                await write(answer.raise_for_status().content)

            monkeypatch.setattr(sandboxes, "capture", as_in_a_pod)
            await output(harness, "echo loose > loose.txt")
            record = await Capture(sandboxes, spec, attached, tmp_path / "checkpoints/run").update(first_record(spec))
    assert record.left_behind("app") == "uncommitted changes to loose.txt"
