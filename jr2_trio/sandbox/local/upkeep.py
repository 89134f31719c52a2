"""Listing and sweeping a state folder's Sandboxes and Repo caches. The CLI does this with no Orchestrator."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

import trio

from jr2_trio.sandbox.port import SandboxInfo
from jr2_trio.sandbox.work.objects import repo_keys

from .folders import Folder, SandboxRecord, all_folders, all_records, folder_of, remove_tree, rubbish
from .repos import RepoRecord, read_records
from .supervisor import programs_of

_BEING_MADE = 60
"""A folder this new may be about to get its record."""


def is_working(folder: Folder) -> bool:
    return any(program.is_running() for program in programs_of(folder).values())


def working_names(state: Path) -> list[str]:
    return [record.spec.name for folder, record in all_records(state) if is_working(folder)]


def missing(state: Path, names: Iterable[str]) -> list[str]:
    return [name for name in names if not folder_of(state, name).exists()]


def listing(state: Path) -> list[SandboxInfo]:
    return [_info(folder, record) for folder, record in all_records(state)]


def _info(folder: Folder, record: SandboxRecord) -> SandboxInfo:
    if is_working(folder):
        phase = "working"
    elif record.unleased_since is not None:
        phase = "kept"
    else:
        phase = "idle" if record.attached else "provisioning" if record.placed else "placing"
    spec = record.spec
    return SandboxInfo(spec.name, spec.run_id, spec.workflow, spec.path, phase, record.created, spec.branch)


def unrecorded(state: Path) -> list[Folder]:
    old = time.time() - _BEING_MADE
    return [folder for folder in all_folders(state) if not folder.exists() and folder.path.stat().st_mtime < old]


def remove_rubbish(state: Path) -> None:
    for folder in unrecorded(state):
        folder.discard()
    for tree in rubbish(state):
        remove_tree(tree)


def unused_repos(state: Path, ttl: float) -> list[RepoRecord]:
    """The Repos that no Workflow binds, no Sandbox or checkpoint borrows from, and no run has attached for `ttl`."""
    # A record that cannot be read raises here: its Sandbox might borrow from any cache.
    records = [record for folder in all_folders(state) if (record := folder.read())]
    mounted = {repo.key for record in records for repo in record.spec.repos} | repo_keys(state)
    return [
        repo
        for repo in read_records(state)
        if not repo.bound and repo.key not in mounted and time.time() - (repo.last_attached or 0) >= ttl
    ]


def expired(state: Path, keep_for: float) -> list[Folder]:
    """The Sandboxes that no run has held for `keep_for` seconds, but for those that are spared."""
    return [
        folder
        for folder, record in all_records(state)
        if not record.spared and record.unleased_since is not None and time.time() - record.unleased_since >= keep_for
    ]


async def remove(folder: Folder) -> None:
    """Delete a Sandbox from outside. Its record goes first, so that an Orchestrator starts nothing again."""
    (folder / "sandbox.json").unlink(missing_ok=True)
    for program in programs_of(folder).values():
        await program.stop()
    await trio.to_thread.run_sync(remove_tree, folder.discard())


def log_lines(folder: Folder, program: str, offset: int) -> tuple[list[str], int]:
    """The whole lines of a program's log from `offset`, and the offset after them."""
    try:
        with programs_of(folder)[program].log.open("rb") as log:
            start = log.seek(offset if offset <= os.fstat(log.fileno()).st_size else 0)
            text = log.read()
    except FileNotFoundError:
        return [], 0
    text = text[: text.rfind(b"\n") + 1]
    return text.decode(errors="replace").splitlines(), start + len(text)
