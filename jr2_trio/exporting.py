"""Making an ordinary git clone of a run's Worktree, on the caller's machine.

Only objects and ref names come from the run. The clone's config is new, and it has no hooks, so opening it in an
editor runs nothing that an Agent wrote.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from anyio import to_thread

from jr2_harness.protocol.git_remote import plain_environment
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.work import Exported, ExportHead, WorktreeRefs

Download = Callable[[WorktreeRefs, IO[bytes]], Awaitable[None]]

_DISARMED = "HEAD.jr2-renamed"


async def export(worktrees: Sequence[WorktreeRefs], download: Download, folder: Path) -> list[Exported]:
    """One Worktree becomes `folder`, and several become folders in it. It appears only once it is whole."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):  # noqa: ASYNC240
        raise Jr2Error(f"{folder} exists already. Name a new folder; an export overwrites nothing")
    folder = Path(os.path.abspath(folder))  # noqa: ASYNC240
    folder.parent.mkdir(parents=True, exist_ok=True)
    made = []
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.partial-", dir=folder.parent) as scratch:
        for refs, name in zip(worktrees, _names(worktrees), strict=True):
            with tempfile.TemporaryFile(dir=scratch) as file:
                await download(refs, file)
                notes = await to_thread.run_sync(_clone, file, Path(scratch, "export", name))
            made.append(Exported(folder=str(folder / name), workspace=refs.workspace, slot=refs.slot, notes=notes))
        Path(scratch, "export").rename(folder)  # noqa: ASYNC240
    return made


def _names(worktrees: Sequence[WorktreeRefs]) -> list[str]:
    """A Workspace's path may hold an item's id, which a stranger wrote."""
    names: list[str] = []
    for refs in worktrees:
        name = re.sub(r"[^A-Za-z0-9_]+", "-", f"{refs.workspace[:100]}-{refs.slot[:100]}").strip("-").lower()
        names.append(f"{name}.{len(names)}" if name in names or not name else name)
    return names if len(names) > 1 else [""]


def _clone(file: IO[bytes], folder: Path) -> list[str]:
    file.seek(0)
    line = file.readline()
    head = ExportHead.model_validate_json(line)
    notes = [f"It may lack some work, since {head.problem}."] if head.problem else []
    folder.mkdir(parents=True)
    _git(folder, "init", "--quiet", "--template=", f"--object-format={head.format}")
    _git(folder, "remote", "add", "--", "origin", head.url)
    if head.shallow:
        (folder / ".git/shallow").write_text("".join(f"{commit}\n" for commit in head.shallow))
    why = _fetch_history(folder, head) if head.needs else "the export is incomplete"
    os.lseek(file.fileno(), len(line), os.SEEK_SET)
    _git(folder, "index-pack", "--stdin", stdin=file)
    try:
        tips = filter(None, [*head.branches.values(), *head.stashes, head.head, head.files])
        _git(folder, "rev-list", "--objects", "--quiet", *tips, "--not", "--remotes")
    except Jr2Error:
        raise Jr2Error(
            f"the Orchestrator keeps only what the Repo lacks, and the rest could not be fetched from {head.url}: "
            f"{why}. An export uses your own git settings and credentials, so `git clone` of that url must work here. "
            "`jr2 diff` still shows the work"
        ) from None
    for name, commit in head.branches.items():
        _git(folder, "update-ref", f"refs/heads/{name}", commit)
    for stash in reversed(head.stashes):
        subject = _git(folder, "log", "-1", "--format=%s", stash).strip()
        _git(folder, "update-ref", "--create-reflog", "-m", subject or "stash", "refs/stash", stash)
    if head.checked_out:
        _git(folder, "symbolic-ref", "HEAD", f"refs/heads/{head.checked_out}")
    elif head.head:
        _git(folder, "update-ref", "--no-deref", "HEAD", head.head)
    if files := head.files or head.head:
        _git(folder, "read-tree", "--reset", "-u", files)
        _git(folder, "read-tree", *(("--reset", head.head) if head.head else ("--empty",)))
    if head.large_files:
        _store_large_files(folder, head.large_files)
        notes.append("Its new Git LFS objects are in .git/lfs. `git lfs checkout` puts them in their pointers' places.")
    return [*notes, *_disarm_repositories(folder)]


def _store_large_files(folder: Path, tree: str) -> None:
    for oid in re.findall(r"^[0-9a-f]{64}$", _git(folder, "ls-tree", "--name-only", tree), re.MULTILINE):
        stored = folder / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid
        stored.parent.mkdir(parents=True, exist_ok=True)
        with stored.open("wb") as file:
            argv = ["git", "cat-file", "blob", f"{tree}:{oid}"]
            subprocess.run(argv, cwd=folder, env=plain_environment(), stdout=file, check=True)


def _fetch_history(folder: Path, head: ExportHead) -> str:
    """With the caller's own git settings and credentials, as a clone would be. Returns why it may fall short."""
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    fetch = ("fetch", "--quiet", "--no-recurse-submodules", "origin")
    try:
        _git(folder, *fetch, env=env)
    except Jr2Error as error:
        return str(error)
    for commit in head.needs:
        with suppress(Jr2Error):  # The pack may have it.
            _git(folder, *fetch, commit, env=env)
    return "it no longer has the commits that the work starts from"


def _disarm_repositories(folder: Path) -> Iterator[str]:
    """git takes a folder with these names for a repository, and would obey a config file that an Agent put there."""
    for path, folders, _ in os.walk(folder):
        inner = Path(path)
        if inner == folder:
            folders.remove(".git")
            continue
        has = {name for name in ("HEAD", "commondir", "objects", "refs") if os.path.lexists(inner / name)}
        if "HEAD" in has and ("commondir" in has or {"objects", "refs"} <= has):
            (inner / "HEAD").rename(inner / _DISARMED)
            yield f"{inner.relative_to(folder)} looked like a git repository, so its HEAD was renamed {_DISARMED}."


def _git(
    folder: Path, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL, env: Mapping[str, str] | None = None
) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=env or plain_environment(), stdin=stdin, capture_output=True
        )
    except FileNotFoundError:
        raise Jr2Error("an export needs git. Install it") from None
    if done.returncode:
        raise Jr2Error(f"git {arguments[0]} failed: {' '.join(done.stderr.decode(errors='replace').split())[-500:]}")
    return done.stdout.decode(errors="replace")
