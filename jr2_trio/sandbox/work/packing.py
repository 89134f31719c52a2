"""What an export is made from: one line of JSON, then a git pack. Everything here blocks."""

import shutil
from dataclasses import replace
from typing import IO

from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.wire.work import ExportHead

from .objects import ObjectStore
from .records import WorkspaceRecord


def write_export(store: ObjectStore, record: WorkspaceRecord, slot: str, into: IO[bytes]) -> None:
    """With the Repo's history, if its cache is at hand. Otherwise the reader fetches that from the Repo."""
    store.create()
    refs, state = record.refs(slot), record.worktrees[slot].state
    store = replace(store, cache=store.cache and store.cache / record.worktrees[slot].cache)
    tips = list(filter(None, [*refs.branches.values(), *refs.stashes, refs.head, refs.files, refs.large_files]))
    if store.cache is not None:
        shallow = file.read_text().split() if (file := store.cache / "shallow").exists() else []
        try:
            _write(store, ExportHead(**dict(refs), shallow=shallow), ["--revs"], tips, into)
            return
        except CacheGitFailed:  # The cache was made anew, after the Repo had dropped a commit.
            into.seek(0)
            into.truncate()
    own = replace(store, cache=None)
    ranges = [each for each in (state.branch, *state.others) if each and each.tip in tips]
    needs = {commit for each in ranges for commit in each.edge}
    ids = own.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").decode().split()
    _write(own, ExportHead(**dict(refs), needs=sorted(needs.union(own.lacking(tips)))), [], ids, into)


def _write(store: ObjectStore, head: ExportHead, options: list[str], ids: list[str], into: IO[bytes]) -> None:
    into.write(head.model_dump_json().encode() + b"\n")
    with store.streaming("pack-objects", "--quiet", "--stdout", "--delta-base-offset", *options, stdin=ids) as pack:
        shutil.copyfileobj(pack, into)
