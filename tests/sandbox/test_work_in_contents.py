"""Work inside a submodule or a Git LFS file is shown to the reviewer, and can be got back without the Sandbox."""

from dataclasses import replace
from pathlib import Path

import pytest

from jr2_trio import Git, GitCredential
from jr2_trio.exporting import export
from jr2_trio.sandbox.work.capturing import Capture, first_record
from jr2_trio.sandbox.work.objects import ObjectStore
from jr2_trio.sandbox.work.packing import write_export
from jr2_trio.sandbox.work.restoring import restore
from jr2_trio.sandbox.work.review import review
from jr2_trio.wire.work import DiffChoice
from tests.git_servers import git, make_origin
from tests.needs import need_tool

from .rig import open_rig, output, ready, spec_of
from .test_contents import TRACKED, link, oid_of, pointer

pytestmark = pytest.mark.long
WORK = """
echo two >> lib/lib.txt; git -C lib commit -qam Linked
echo 'print("hidden")' > run.bin; git add -A; git commit -qm Work
echo three >> lib/lib.txt; git -C lib commit -qam Unlinked
echo loose > lib/loose.txt
"""


async def test_it_is_reviewed_kept_and_restored(tmp_path):
    need_tool("git-lfs")
    lib = make_origin(tmp_path / "lib.git", {"lib.txt": "one\n"})
    app = make_origin(tmp_path / "app.git", {**TRACKED, "model.bin": pointer(b"weights")})
    oid = oid_of(b"weights")
    (app / "lfs/objects" / oid[:2] / oid[2:4]).mkdir(parents=True)
    (app / "lfs/objects" / oid[:2] / oid[2:4] / oid).write_bytes(b"weights")
    link(app, "lib", "../lib.git", git(lib, "rev-parse", "main"))
    async with open_rig(tmp_path, git=Git(credentials=[GitCredential(match=str(lib))])) as sandboxes:
        attached = await ready(sandboxes, spec := spec_of(app=app))
        capture = Capture(sandboxes, spec, attached, tmp_path / "checkpoints/run")
        record = await capture.update(first_record(spec))
        assert list(record.unpublished()) == []
        async with sandboxes.open_harness("ws-one") as harness:
            await output(harness, WORK)
        record = await capture.update(record)
        await sandboxes.delete("ws-one")
        own = {"name": "ws-two", "branch": "own", "forked_branch": spec.branch, "bases": attached.bases}
        await restore(
            sandboxes,
            await ready(sandboxes, spec.model_copy(update=own)),
            record.forked("ws-two", "own"),
            capture.folder,
        )
        async with sandboxes.open_harness("ws-two") as harness:
            restored = await output(harness, "cat run.bin lib/lib.txt lib/loose.txt model.bin")
        assert restored.split() == ['print("hidden")', "one", "two", "three", "loose", "weights"]
        store = ObjectStore(capture.folder / spec.repos[0].key, "sha1")
        cached = replace(store, cache=sandboxes.cache_of(spec.repos[0].key))

    diff = review(store, record, "app", DiffChoice())
    assert [commit.message for commit in diff.commits] == ["Work", "Linked"]
    assert [file.path for file in diff.files] == ["lib", "run.bin", "lib/lib.txt"]
    assert all(line in diff.patch for line in ('+print("hidden")\n', "+++ b/lib/lib.txt\n", "+two\n"))
    assert "three" not in diff.patch
    assert (
        record.left_behind("app")
        == "in the submodule lib, uncommitted changes to loose.txt; commits on jr2/work-unlinked"
    )
    assert [file.path for file in review(store, record, "app", DiffChoice(path="lib/lib.txt")).files] == ["lib/lib.txt"]

    async def download(refs, file):
        write_export(cached, record, refs.slot, file)

    made = await export([record.refs(name) for name in record.exported("app")], download, tmp_path / "export")
    outer, inner = (Path(each.folder) for each in made)
    assert next(outer.glob(".git/lfs/objects/*/*/*")).read_bytes() == b'print("hidden")\n'
    assert git(outer, "rev-parse", "HEAD:lib") == git(inner, "rev-parse", "jr2/work")
    assert [(inner / name).read_text() for name in ("lib.txt", "loose.txt")] == ["one\ntwo\nthree\n", "loose\n"]
