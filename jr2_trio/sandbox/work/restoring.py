"""Giving a new Sandbox the Worktrees of a record: the Orchestrator's half of `jr2_harness.scripts.restore`.

It sends only the objects that the record's own refs reach, so a fork cannot see what its original did later.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import IO

import trio

from jr2_harness.protocol.worktrees import RestoreOrder, WantedRefs
from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.sandbox.port import Attached, SandboxError, Sandboxes
from jr2_trio.wire import limits

from .objects import ObjectStore
from .records import WorkspaceRecord, WorktreeState

_PIECE = 3 * limits.MIB
"""With its order, it must fit in one request to a Harness."""


async def restore(sandboxes: Sandboxes, attached: Attached, record: WorkspaceRecord, folder: Path) -> None:
    """`folder` is the run's own, with its objects. Raises `SandboxError`."""
    for name, kept in record.worktrees.items():  # a submodule comes after its parent
        slot, _, path = name.partition("/")
        members = attached.contents[slot].members if slot in attached.contents else ()
        if path and path not in (member.path for member in members):
            raise SandboxError(f"cannot restore {name}: the commit that the branch was cut from lacks that submodule.")
        with tempfile.TemporaryFile() as pack:
            try:
                store = ObjectStore(folder / kept.key, kept.state.format)
                await trio.to_thread.run_sync(_write_pack, store, kept.state, pack)
            except (CacheGitFailed, OSError) as error:
                raise SandboxError(f"cannot restore {name}: its checkpoint cannot be read: {error}") from None
            worktree = f"{attached.repos[slot]}/{path}".rstrip("/")
            if error_text := await _send(sandboxes, record, worktree, pack, _refs(kept.state)):
                raise SandboxError(f"cannot restore {name}: {error_text}")


def _refs(state: WorktreeState) -> WantedRefs:
    return {
        "branches": state.branches,
        "stashes": list(state.stashes),
        "head": state.head,
        "checked_out": state.checked_out,
        "files": state.files,
        "large_files": state.large_files,
    }


def _write_pack(store: ObjectStore, state: WorktreeState, into: IO[bytes]) -> None:
    """The store lacks what did not change, which the Repo has. So each walk passes over what is missing."""
    store.create()
    walk, ids = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"), set[str]()
    for line in (state.branch, *state.others):
        if line is not None and line.commits:
            ids.update(store.git(*walk, stdin=[line.tip, *(f"^{commit}" for commit in line.edge)]).decode().split())
    if trees := list(filter(None, [state.files, state.large_files])):
        ids.update(store.git(*walk, stdin=trees).decode().split())
    with store.streaming("pack-objects", "--quiet", "--stdout", "--window=0", stdin=sorted(ids)) as pack:
        shutil.copyfileobj(pack, into)


async def _send(
    sandboxes: Sandboxes, record: WorkspaceRecord, worktree: str, pack: IO[bytes], refs: WantedRefs
) -> str | None:
    """Returns the script's refusal, if there is one."""
    size, answer = pack.tell(), bytearray()

    async def collect(piece: bytes) -> None:
        answer.extend(piece)

    pack.seek(0)
    for offset in range(0, size, _PIECE):
        order: RestoreOrder = {
            "worktree": worktree,
            "offset": offset,
            "refs": refs if offset + _PIECE >= size else None,
        }
        answer.clear()
        piece = await trio.to_thread.run_sync(pack.read, _PIECE)
        await sandboxes.capture(record.sandbox, "restore", order, piece, collect)
        if error := json.loads(answer).get("error"):
            return str(error)
    return None
