"""The git commands that keep one Repo's bare cache. Each back end decides when they run.

- Clones borrow a cache's objects, so no object ever leaves it.
- A cache is present once it has `HEAD` and no marker beside it. Its folder is emptied, never replaced, since
  a pod may have it mounted.
"""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import trio

from jr2_harness.protocol.git_remote import Remote as Remote
from jr2_harness.protocol.git_remote import plain_environment, remote_environment, run_with_children

PROBE_LIMIT = 5 * 60
CLONE_LIMIT = 20 * 60
FETCH_LIMIT = 60
LONG_FETCH_LIMIT = 5 * 60
_LOOSE_OBJECTS, _PACKS = 500, 50
_SHORTAGE = re.compile(b"Resource temporarily unavailable|Too many open files|allocate memory")
_DETACHED = "refs/jr2/detached"
_KEEP_EVERY_OBJECT = {
    "gc.auto": "0",
    "gc.pruneExpire": "never",
    "maintenance.auto": "false",
    "protocol.version": "2",
}


class CacheGitFailed(Exception):
    """The message is git's own words."""


def is_present(cache: Path) -> bool:
    return (cache / "HEAD").exists() and not _marker(cache).exists()


async def probe(remote: Remote) -> None:
    """Check that the remote can be read."""
    await run_git(["ls-remote", *_source(remote), "HEAD"], PROBE_LIMIT, remote)


async def clone(cache: Path, remote: Remote) -> None:
    settings = [f"--config={key}={value}" for key, value in _KEEP_EVERY_OBJECT.items()]
    options = ["--quiet", "--bare", "--no-local", "--template=", *settings]
    async with _only_job(cache, CLONE_LIMIT) as lock:
        await trio.to_thread.run_sync(_begin_clone, cache)
        await run_git(["clone", *options, *_source(remote), str(cache)], CLONE_LIMIT, remote, lock)
        _marker(cache).unlink()


async def fetch(cache: Path, remote: Remote, limit: float = FETCH_LIMIT) -> None:
    """Make the cache's branches, tags and default branch those of the remote."""
    at = f"--git-dir={cache}"
    options = ["--quiet", "--prune", "--no-write-fetch-head", "--update-shallow"]
    refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
    async with _only_job(cache, limit) as lock:
        await trio.to_thread.run_sync(_drop_locks, cache)
        await run_git([at, "fetch", *options, *_source(remote), *refs], limit, remote, lock)
        head = await run_git(["ls-remote", "--symref", *_source(remote), "HEAD"], limit, remote)
        if head.startswith("ref: refs/heads/"):
            await run_git([at, "symbolic-ref", "HEAD", head.split()[1]], limit, lock=lock)
        elif head:  # A checkout that CI makes is often at a commit, with no branch.
            await run_git([at, "fetch", *options, *_source(remote), f"+HEAD:{_DETACHED}"], limit, remote, lock)
            await run_git([at, "update-ref", "--no-deref", "HEAD", _DETACHED], limit, lock=lock)


async def fetch_commit(cache: Path, remote: Remote, commit: str) -> None:
    """For a commit that no branch or tag has, which a link to a submodule may name."""
    arguments = ["fetch", "--quiet", "--no-write-fetch-head", "--update-shallow", *_source(remote)]
    async with _only_job(cache, CLONE_LIMIT) as lock:
        await run_git([f"--git-dir={cache}", *arguments, f"{commit}:refs/jr2/{commit}"], CLONE_LIMIT, remote, lock)


async def repack_if_due(cache: Path) -> None:
    at = f"--git-dir={cache}"
    counts = dict(line.split(": ", 1) for line in (await run_git([at, "count-objects", "-v"], 60)).splitlines())
    if int(counts["count"]) >= _LOOSE_OBJECTS or int(counts["packs"]) >= _PACKS:
        async with _only_job(cache, CLONE_LIMIT) as lock:
            await run_git([at, "repack", "-a", "-d", "-k", "-q"], CLONE_LIMIT, lock=lock)


@contextlib.asynccontextmanager
async def _only_job(cache: Path, limit: float) -> AsyncIterator[int]:
    """A lock for git to inherit, since a git can outlive the killed process that started it."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    lock = os.open(cache.with_name(f"{cache.name}.job"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        deadline = trio.current_time() + limit
        while not _took(lock):
            if trio.current_time() > deadline:
                raise CacheGitFailed(f"a git from before a restart is still at work on {cache}")
            await trio.sleep(0.1)
        yield lock
    finally:
        os.close(lock)


def _took(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _source(remote: Remote) -> list[str]:
    # A local Repo may belong to another user. `upload-pack` runs none of a repository's own hooks or
    # commands.
    local = ["--upload-pack=git -c 'safe.directory=*' upload-pack"] if remote.url.startswith("/") else []
    return [*local, "--", remote.url]


def _marker(cache: Path) -> Path:
    return cache.with_name(f"{cache.name}.cloning")


def _begin_clone(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    _marker(cache).touch()
    for entry in cache.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _drop_locks(cache: Path) -> None:
    # One job runs on a cache at a time, so a lock is what a killed git left, and would fail every later
    # fetch.
    for lock in (*cache.glob("*.lock"), *(cache / "refs").rglob("*.lock")):
        lock.unlink(missing_ok=True)


async def run_git(
    arguments: list[str],
    limit: float,
    remote: Remote | None = None,
    lock: int | None = None,
    *,
    stdin: bytes = b"",
    may_fail: bool = False,
) -> str:
    """Its output. With `may_fail`, git's own failure is no output."""
    with _environment(remote) as env, trio.move_on_after(limit):
        try:
            done = await run_with_children(
                ["git", *arguments], cwd=Path("/"), env=env, stdin=stdin, pass_fds=() if lock is None else (lock,)
            )
        except FileNotFoundError:
            raise CacheGitFailed("there is no git on PATH. Install git.") from None
        if done.returncode and may_fail and not _SHORTAGE.search(done.stderr):
            return ""
        if done.returncode:
            words = " ".join(done.stderr.decode(errors="replace").split())
            if remote is not None and remote.token:
                words = words.replace(remote.token, "[token]")
            raise CacheGitFailed(words[-2000:] or f"git ended with code {done.returncode}")
        return done.stdout.decode(errors="surrogateescape")
    raise CacheGitFailed(f"git did not finish within {limit:g} s")


@contextlib.contextmanager
def _environment(remote: Remote | None) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="jr2-git-") as private:
        yield plain_environment() if remote is None else remote_environment(remote, Path(private))
