"""Putting a new Sandbox's Worktrees as a checkpoint of another had them.

    python -m jr2_harness.scripts.restore restore  < request.json and a piece of a pack  > answer.json

The objects that the Repo lacks come as one pack, a piece with each request, and the last request has the refs. It runs
inside the Sandbox before any Agent has, and imports only the standard library. All of it is safe to repeat from the
first piece. The answer is `{}` or `{error}`.
"""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from jr2_harness.protocol.worktrees import RestoreRequest, WantedRefs


class RestoreFailed(Exception):
    """The message says why."""


def restore(request: RestoreRequest, piece: bytes) -> None:
    os.umask(0o002)
    # A restore whose Orchestrator was killed may still be running. The lock ends with this process.
    fcntl.flock(os.open(request["work"], os.O_RDONLY), fcntl.LOCK_EX)
    worktree = Path(request["worktree"])
    git_dir = Path(_git(worktree, "rev-parse", "--path-format=absolute", "--git-common-dir"))
    pack = git_dir / "jr2-restore.pack"
    with pack.open("r+b" if request["offset"] else "wb") as file:
        file.seek(request["offset"])
        file.write(piece)
    if (refs := request["refs"]) is None:
        return
    for lock in (*git_dir.glob("*.lock"), *git_dir.glob("refs/**/*.lock"), *git_dir.glob("worktrees/*/*.lock")):
        lock.unlink()  # left by a restore that was killed
    with pack.open("rb") as file:
        _git(worktree, "index-pack", "--stdin", stdin=file)
    pack.unlink()
    _check_whole(worktree, refs)
    if refs["large_files"]:
        _store_large_files(worktree, git_dir, refs["large_files"])
    _put_files(worktree, refs)
    _put_refs(worktree, refs)


def _check_whole(worktree: Path, refs: WantedRefs) -> None:
    tips = filter(None, [*refs["branches"].values(), *refs["stashes"], refs["head"], refs["files"]])
    try:
        _git(worktree, "rev-list", "--objects", "--quiet", *tips, "--not", "--remotes")
    except RestoreFailed as failed:
        raise RestoreFailed(f"the Repo no longer has the commits that the work starts from ({failed})") from None


def _store_large_files(worktree: Path, git_dir: Path, tree: str) -> None:
    for oid in _git(worktree, "ls-tree", "--name-only", tree).split():
        stored = git_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid
        stored.parent.mkdir(parents=True, exist_ok=True)
        with stored.open("wb") as file:
            _git(worktree, "cat-file", "blob", f"{tree}:{oid}", stdout=file)


def _put_files(worktree: Path, refs: WantedRefs) -> None:
    """What the set-up made stays only if git ignores it. The checkpoint has whatever else it had left."""
    files, head = refs["files"] or refs["head"], refs["head"]
    _git(worktree, "read-tree", "--reset", "-u", files or _git(worktree, "mktree"))
    _git(worktree, "clean", "--force", "-d", "--quiet")
    if files == head:
        return
    with tempfile.TemporaryFile() as ignored:
        _git(worktree, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard", stdout=ignored)
        _git(worktree, "read-tree", *(("--reset", head) if head else ("--empty",)))
        if os.fstat(ignored.fileno()).st_size:  # Those that were added by force would drop out of the next checkpoint.
            ignored.seek(0)
            paths = ("--pathspec-from-file=-", "--pathspec-file-nul")
            _git(worktree, "--literal-pathspecs", "add", "--force", "--intent-to-add", *paths, stdin=ignored)


def _put_refs(worktree: Path, refs: WantedRefs) -> None:
    for name, commit in refs["branches"].items():
        _git(worktree, "update-ref", f"refs/heads/{name}", commit)
    _git(worktree, "update-ref", "-d", "refs/stash")
    for stash in reversed(refs["stashes"]):
        subject = _git(worktree, "log", "-1", "--format=%s", stash) or "stash"
        _git(worktree, "update-ref", "--create-reflog", "-m", subject, "refs/stash", stash)
    if own := refs["checked_out"]:
        _git(worktree, "symbolic-ref", "HEAD", f"refs/heads/{own}")
        if own not in refs["branches"]:  # It had no commit yet, though the Repo may have some by now.
            _git(worktree, "update-ref", "-d", f"refs/heads/{own}")
    elif refs["head"]:
        _git(worktree, "update-ref", "--no-deref", "HEAD", refs["head"])


def _git(
    cwd: Path, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL, stdout: IO[bytes] | int = subprocess.PIPE
) -> str:
    """With no hooks, since a set-up may have installed some that expect a person's checkout."""
    argv = ["git", "-c", f"core.hooksPath={os.devnull}", *arguments]
    done = subprocess.run(argv, cwd=cwd, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)
    if done.returncode:
        raise RestoreFailed(" ".join(done.stderr.decode(errors="replace").split())[-2000:])
    return os.fsdecode(done.stdout or b"").strip()


def main() -> None:
    request, piece = json.loads(sys.stdin.buffer.readline()), sys.stdin.buffer.read()
    with tempfile.NamedTemporaryFile("w") as config:
        print("[safe]\ndirectory = *", file=config, flush=True)  # A node's cache has another owner.
        os.environ["GIT_CONFIG_SYSTEM"] = config.name
        try:
            restore(request, piece)
            json.dump({}, sys.stdout)
        except (RestoreFailed, OSError) as error:
            json.dump({"error": str(error)}, sys.stdout)


if __name__ == "__main__":
    main()
