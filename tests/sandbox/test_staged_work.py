"""An ignored file is work once it has been staged."""

from pathlib import Path

from jr2_trio.sandbox.work.capturing import Capture
from jr2_trio.sandbox.work.restoring import restore
from tests.git_servers import git

from .rig import ready
from .test_work import bench, files

__all__ = ["bench", "files"]

FORCED = "out/日本 [1].log"


async def test_a_file_added_by_force_is_shown_exported_and_still_kept_after_a_restore(bench):
    base = git(bench.worktree, "rev-parse", "HEAD")
    for name in (FORCED, "gone.log", "noise.log"):
        bench.write(name, "golden\n")
    await bench.diff()
    git(bench.worktree, "--literal-pathspecs", "add", "--force", FORCED, "gone.log")
    (bench.worktree / "gone.log").unlink()
    assert "+golden" in (await bench.diff()).uncommitted
    assert bench.record.left_behind("app") == f"uncommitted changes to {FORCED}"
    folder, _ = await bench.export(with_cache=True)
    assert ((folder / FORCED).read_text(), (folder / "noise.log").exists()) == ("golden\n", False)

    sandboxes, record = bench.capture.sandboxes, bench.record.forked("ws-two", "own")
    own = {"name": "ws-two", "branch": "own", "forked_branch": "jr2/work", "bases": {"app": base}}
    attached = await ready(sandboxes, spec := bench.capture.spec.model_copy(update=own))
    await restore(sandboxes, attached, record, bench.capture.folder)
    read = await Capture(sandboxes, spec, attached, bench.capture.folder).update(record)
    assert (Path(attached.repos["app"]) / FORCED).read_text() == "golden\n"
    assert read.slots["app"].state.files == record.slots["app"].state.files


async def test_a_staged_path_whose_folder_became_a_link_is_not_followed(bench):
    bench.write(FORCED, "golden\n")
    git(bench.worktree, "--literal-pathspecs", "add", "--force", FORCED)
    (bench.worktree / "out").rename(bench.root / "elsewhere")
    (bench.worktree / "out").symlink_to(bench.root / "elsewhere")
    assert "golden" not in (await bench.diff()).uncommitted
    assert (bench.record.slots["app"].problem, bench.record.left_behind("app")) == (None, "uncommitted changes to out")
