"""Filling in a new Worktree's submodules and Git LFS files, from its Repo's cache.

    python -m jr2_harness.scripts.contents fill  < request.json  > answer.json

It runs inside the Sandbox, and imports only the standard library. The answer is the cache's listing, with each
member's git folder; `{}` if the cache has no listing yet; or `{error}`.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jr2_harness.protocol.worktrees import FillRequest

_MARKER = "jr2-filled"
_INHERITED = ("user.name", "user.email")


class FillFailed(Exception):
    """The message says why."""


def fill(request: FillRequest) -> dict[str, Any]:
    os.umask(0o002)
    worktree, listing = Path(request["worktree"]), Path(request["cache"], request["listing"])
    marker = Path(_git(worktree, "rev-parse", "--absolute-git-dir"), _MARKER)
    if marker.exists():
        return dict(json.loads(marker.read_bytes()))
    if not listing.exists():
        return {}
    contents: dict[str, Any] = json.loads(listing.read_bytes())
    if contents["problem"]:
        raise FillFailed(contents["problem"])
    for member in contents["members"]:
        folder, cache = worktree / member["path"], Path(request["cache"], member["cache"])
        if member["path"]:
            _add_submodule(request, member, cache)
        member["git_dir"] = _git(folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
        if member["lfs"]:
            _add_large_files(request, folder, cache)
    marker.with_suffix(".new").write_text(json.dumps(contents))
    marker.with_suffix(".new").rename(marker)
    return contents


def _add_submodule(request: FillRequest, member: dict[str, Any], cache: Path) -> None:
    """On the Workspace's branch, so that a commit made there is on a branch, as it is in the Worktree."""
    folder, parent = Path(request["worktree"], member["path"]), Path(request["worktree"], member["parent"])
    git_dir = Path(_git(parent, "rev-parse", "--absolute-git-dir"), "modules", member["name"])
    # Nobody works here before the marker is written, so half of one can be thrown away.
    for half_made in (folder, git_dir):
        shutil.rmtree(half_made, ignore_errors=True)
    git_dir.parent.mkdir(parents=True, exist_ok=True)
    options = ("--quiet", "--shared", "--no-checkout", f"--separate-git-dir={git_dir}")
    _git(parent, "clone", *options, "--", str(cache), str(folder))
    _git(folder, "fetch", "--quiet", "--update-shallow", "origin", member["commit"])
    _git(folder, "checkout", "--quiet", "--detach", member["commit"])
    # It stays detached if a branch of the submodule's is in the way of that name.
    _git(folder, "checkout", "--quiet", "-B", request["branch"], may_fail=True)
    words = [word.replace("%", "%%").replace(" ", "% ") for word in _origin(request, cache)]
    settings = {
        "core.worktree": str(folder),
        "remote.origin.url": "ext::" + " ".join([*words[:-1], "%S", words[-1]]),
        "remote.origin.pushurl": member["url"],
        "protocol.ext.allow": "always",  # git does not count a submodule's fetch as the user's.
    }
    settings |= {key: value for key in _INHERITED if (value := _git(parent, "config", key, may_fail=True))}
    for key, value in settings.items():
        _git(folder, "config", key, value)
    _git(parent, "config", f"submodule.{member['name']}.url", member["url"])


def _add_large_files(request: FillRequest, folder: Path, cache: Path) -> None:
    if shutil.which("git-lfs") is None:
        raise FillFailed('it uses Git LFS. Add git-lfs to the Sandbox, or give the Repo Slot "lfs": False.')
    program, *arguments, identity = _origin(request, cache)
    settings = {
        "filter.lfs.clean": "git-lfs clean -- %f",
        "filter.lfs.smudge": "git-lfs smudge -- %f",
        "filter.lfs.process": "git-lfs filter-process",
        "filter.lfs.required": "true",
        "lfs.url": "https://lfs.invalid",  # It wants a url, though the agent below never uses one.
        "lfs.standalonetransferagent": "jr2",
        "lfs.customtransfer.jr2.path": program,
        "lfs.customtransfer.jr2.args": shlex.join([*arguments, "lfs", identity]),
    }
    for key, value in settings.items():
        _git(folder, "config", key, value)
    _git(folder, "lfs", "pull")


def _origin(request: FillRequest, cache: Path) -> list[str]:
    return [*request["upload_pack"], request["custodian"], str(cache), request["identity"]]


def _git(cwd: Path, *arguments: str, may_fail: bool = False) -> str:
    done = subprocess.run(["git", *arguments], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode and not may_fail:
        raise FillFailed(" ".join(done.stderr.decode(errors="replace").split())[-2000:])
    return os.fsdecode(done.stdout).strip()


def main() -> None:
    request = json.load(sys.stdin)
    with tempfile.NamedTemporaryFile("w") as config:
        # A node's cache has another owner. Only a file can say that this is safe: a clone drops any `-c`.
        print("[safe]\ndirectory = *", file=config, flush=True)
        os.environ["GIT_CONFIG_SYSTEM"] = config.name
        try:
            json.dump(fill(request), sys.stdout)
        except (FillFailed, OSError) as error:
            json.dump({"error": str(error)}, sys.stdout)


if __name__ == "__main__":
    main()
