"""Copying a commit out of a repository that an Agent can write.

All but `upload-pack`, which git makes safe for this, runs in a fresh repository with no config or hook of the
Agent's. In case that is not enough, git is confined too: it can write one folder, and read no secret.
"""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_harness.protocol.confinement import confined
from jr2_harness.protocol.contents import Member

from .large_files import LONGEST_POINTER, copy_checked, pointed_to
from .vault import Vault


class GitFailed(Exception):
    """The message has git's own words."""


@dataclass(frozen=True, slots=True)
class Checkout:
    """A new repository in `folder`, which holds nothing else."""

    vault: Vault
    folder: Path

    async def import_commit(self, worktree: str, revision: str) -> str:
        """Copy one commit, named by a ref or a full id, without its history. Returns its id."""
        await self.git("init", "--quiet", "--template=")
        fetch = ("fetch", "--quiet", "--no-tags", "--depth=1", "--no-recurse-submodules")
        await self.git(*fetch, "--upload-pack=git -c 'safe.directory=*' upload-pack", "--", worktree, revision)
        return await self.git("rev-parse", "--verify", "FETCH_HEAD^{commit}")

    async def fill(self, member: Member, members: Sequence[Member], cache: Path) -> None:
        """Put in the LFS files and the submodules of the commit that is checked out, which is one of `member`."""
        for entry in (await self.git("ls-tree", "-r", "-l", "-z", "HEAD")).split("\0")[:-1]:
            about, _, path = entry.partition("\t")
            mode, _, id, size = about.split()
            if mode == "160000":
                for inner in (each for each in members if each.path == posixpath.join(member.path, path)):
                    checkout = Checkout(self.vault, self.folder / path)
                    await checkout.git(
                        "checkout", "--quiet", "--detach", await checkout.import_commit(inner.git_dir, id)
                    )
                    await checkout.fill(inner, members, cache)
            elif member.lfs and mode.startswith("100") and int(size) < LONGEST_POINTER:
                stores = (Path(member.git_dir), cache / member.cache)
                await trio.to_thread.run_sync(_replace_pointer, self.folder / path, member, stores)

    async def is_dirty(self, worktree: str, *, lfs: bool = False) -> bool:
        """Whether the Worktree differs from its own HEAD; true as well if that cannot be told."""
        try:
            head = await self.import_commit(worktree, "HEAD")
            await self.git("update-ref", "--no-deref", "HEAD", head)
            await self.git("read-tree", head)
            if lfs:
                await self.git("config", "filter.lfs.process", "git-lfs filter-process")
            return bool(await self.git(f"--work-tree={worktree}", "status", "--porcelain", "--ignore-submodules"))
        except GitFailed:
            return True

    async def git(self, *arguments: str) -> str:
        settings = self.vault.settings
        argv = confined(
            ["git", *arguments],
            hidden=[str(settings.scratch), *self.vault.values_file],
            read_only=["/"],
            writable=[str(self.folder), "/dev/null"],
            required=settings.landlock_required,
        )
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": "/dev/null",
            "GIT_ALLOW_PROTOCOL": "file",
            "GIT_NO_LAZY_FETCH": "1",
        }
        done = await trio.run_process(
            argv, cwd=self.folder, env=env, capture_stdout=True, capture_stderr=True, check=False
        )
        if done.returncode != 0:
            raise GitFailed(done.stderr.decode(errors="replace").strip())
        return os.fsdecode(done.stdout).strip()


def _replace_pointer(path: Path, member: Member, stores: Sequence[Path]) -> None:
    """One that was never fetched stays a pointer, as it is in the Worktree."""
    if (file := pointed_to(path.read_bytes(), member)) is not None:
        mode = path.stat().st_mode
        if not copy_checked(file, stores, path):
            path.write_bytes(file.pointer())
        path.chmod(mode)
