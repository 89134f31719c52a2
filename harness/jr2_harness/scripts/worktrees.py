"""Making a Sandbox's Worktrees.

    python -m jr2_harness.scripts.worktrees attach  < request.json  > answer.json

It runs git in folders that an Agent can write, so it only ever runs inside the Sandbox, confined as the Agent
is. It is on the way to every Workspace, so it imports only the standard library. A refusal is `{error}`.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jr2_harness.protocol.worktrees import AttachRequest, SlotRequest

_MARKER = "jr2-attached"
_AUTHOR = {"user.name": "jr2 Agent", "user.email": "agent@jr2.invalid"}
# The extended attribute that says `u::rwx,g::rwx,o::r-x`.
_GROUP_WRITES = struct.pack("<I" + "HHi" * 3, 2, 0x01, 7, -1, 0x04, 7, -1, 0x20, 5, -1)


class WorktreeRefused(Exception):
    """The request cannot be met, and the message says why."""


def worktree_of(work: str, slot: str, branch: str) -> Path:
    return Path(work, slot, branch.replace("/", "-"))


def attach(request: AttachRequest) -> dict[str, dict[str, str]]:
    os.umask(0o002)
    # An attach whose Orchestrator was killed may still be running. The lock ends with this process.
    fcntl.flock(os.open(request["work"], os.O_RDONLY), fcntl.LOCK_EX)
    answer: dict[str, dict[str, str]] = {"repos": {}, "review": {}, "bases": {}, "unfilled": {}}
    forked = request.get("forked_branch")
    for slot in request["slots"]:
        name = slot["slot"]
        worktree = worktree_of(request["work"], name, forked or request["branch"])
        try:
            base = _attach_slot(slot, worktree, request["branch"], forked)
        except WorktreeRefused as refused:
            raise WorktreeRefused(f"Repo Slot {name}: {refused}") from None
        answer["repos"][name] = str(worktree)
        if base:
            answer["bases"][name] = base
        if request["review_sha"] and (review := _attach_review(worktree, request["review_sha"])):
            answer["review"][name] = str(review)
        for folder in filter(None, (answer["repos"][name], answer["review"].get(name))):
            if base and _needs_filling(Path(folder)):
                answer["unfilled"][folder] = _commit(Path(folder), "HEAD")
    if request["review_sha"] and not answer["review"]:
        raise WorktreeRefused(f"review_sha {request['review_sha']} is no commit of any branch or tag of these Repos.")
    return answer


def _attach_slot(slot: SlotRequest, worktree: Path, branch: str, forked: str | None) -> str:
    """Returns the base commit, which is empty for an empty Repo."""
    folder = worktree.parent
    clone = folder / "default"
    marker = clone / ".git" / _MARKER
    if marker.exists():
        return marker.read_text()
    # Nobody works in a slot before its attach has finished, so half of one can be thrown away.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    _share_with_group(folder)
    _git(folder, "clone", "--quiet", "--shared", "--no-checkout", "--", slot["cache"], str(clone))
    if (pinned := slot.get("base")) and not _commit(clone, pinned):
        raise WorktreeRefused(f"the Repo no longer has {pinned[:12]}, the commit that the branch was cut from.")
    if base := pinned or _base(clone, slot["ref"]):
        _git(clone, "checkout", "--quiet", "--detach", base)
        tips = (_commit(clone, f"refs/remotes/origin/{name}") for name in (branch, forked) if name and not pinned)
        published = next(filter(None, tips), "")
        _git(clone, "worktree", "add", "--quiet", "-B", branch, str(worktree), published or base)
        # A checkpoint starts from this copy, and so need not read every file.
        shutil.copy2(worktree / _git(worktree, "rev-parse", "--git-path", "index"), clone / ".git/jr2-index")
        if published:
            # The base is trusted, and an Agent may have written all of a branch that shares no history with the ref.
            base = _git(clone, "merge-base", base, published, may_fail=True) or base
    else:
        _add_unborn_worktree(clone, worktree, branch)
    settings = {
        "remote.origin.url": slot["fetch_url"],
        "remote.origin.pushurl": slot["push_url"],
        "protocol.ext.allow": "user",
    }
    if not _git(clone, "config", "user.email", may_fail=True):
        settings |= _AUTHOR
    for key, value in settings.items():
        _git(clone, "config", key, value)
    # A Repo may leave this to each person's own ignore file. Then running its tests would look like unsaved work.
    (clone / ".git/info").mkdir(exist_ok=True)
    (clone / ".git/info/exclude").write_text("__pycache__/\n")
    marker.with_suffix(".new").write_text(base)
    marker.with_suffix(".new").rename(marker)
    return base


def _needs_filling(worktree: Path) -> bool:
    """Whether it has submodules or uses Git LFS."""
    uses_lfs = ("grep", "-l", "filter=lfs", "--", ":(glob)**/.gitattributes")
    return (worktree / ".gitmodules").exists() or bool(_git(worktree, *uses_lfs, may_fail=True))


def _share_with_group(folder: Path) -> None:
    """Let a User Container write here. A default ACL reaches only what is made after it."""
    if sys.platform == "linux":
        try:
            os.setxattr(folder, "system.posix_acl_default", _GROUP_WRITES)
        except OSError as error:
            print(f"warning: {folder} takes no default ACL: {error.strerror}", file=sys.stderr)


def _base(clone: Path, ref: str | None) -> str:
    if ref is None and (head := _commit(clone, "refs/remotes/origin/HEAD")):
        return head
    if ref is not None and (named := _commit(clone, f"refs/remotes/origin/{ref}") or _commit(clone, ref)):
        return named
    if ref is None and not _git(clone, "symbolic-ref", "--quiet", "HEAD", may_fail=True):
        return _commit(clone, "HEAD")  # The Repo is a checkout of a commit that is on no branch.
    branches = _git(clone, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes/origin").split()
    listed = ", ".join([branch for branch in branches if branch != "HEAD"][:20]) or "none"
    if ref is not None:
        raise WorktreeRefused(f"the Repo has no branch, tag or commit {ref!r}. Its branches: {listed}.")
    # A bare repository's HEAD often names a branch that was never pushed.
    usual = branches if len(branches) == 1 else [name for name in ("main", "master") if name in branches]
    if branches and not usual:
        raise WorktreeRefused(f"the Repo has no default branch. Give the slot a ref, one of: {listed}.")
    return _commit(clone, f"refs/remotes/origin/{usual[0]}") if usual else ""


def _add_unborn_worktree(clone: Path, worktree: Path, branch: str) -> None:
    # Before 2.42, git adds a Worktree only at a commit. This one is on no branch, and is left at once.
    author = [word for key, value in _AUTHOR.items() for word in ("-c", f"{key}={value}")]
    nothing = _git(clone, *author, "commit-tree", "-m", "empty", _git(clone, "mktree"))
    _git(clone, "worktree", "add", "--quiet", "--detach", str(worktree), nothing)
    _git(worktree, "symbolic-ref", "HEAD", f"refs/heads/{branch}")


def _attach_review(worktree: Path, sha: str) -> Path | None:
    clone, review = worktree.with_name("default"), worktree.with_name(f"{worktree.name}-review")
    if not (commit := _commit(clone, sha)):
        return None
    if not (review / ".git").exists():
        shutil.rmtree(review, ignore_errors=True)
        _git(clone, "worktree", "add", "--quiet", "--force", "--force", "--detach", str(review), commit)
    _git(review, "checkout", "--quiet", "--force", "--detach", commit)
    _git(review, "clean", "-ffdxq")
    return review


def _commit(clone: Path, name: str) -> str:
    return _git(clone, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}", may_fail=True)


def _git(cwd: Path, *arguments: str, may_fail: bool = False) -> str:
    done = subprocess.run(
        ["git", *arguments],
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode and not may_fail:
        raise WorktreeRefused(" ".join(done.stderr.split())[-2000:])
    return "" if done.returncode else done.stdout.strip()


def main() -> None:
    request = json.load(sys.stdin)
    with tempfile.NamedTemporaryFile("w") as config:
        # A node's cache has another owner. Only a file can say that this is safe: a clone drops any `-c`.
        print("[safe]\ndirectory = *", file=config, flush=True)
        os.environ["GIT_CONFIG_SYSTEM"] = config.name
        try:
            json.dump(attach(request), sys.stdout)
        except (WorktreeRefused, OSError) as error:
            json.dump({"error": str(error)}, sys.stdout)


if __name__ == "__main__":
    main()
