"""Copying a commit out of a repository that an Agent can write.

All but `upload-pack`, which git makes safe for this, runs in a fresh repository with no config or hook of the
Agent's. In case that is not enough, git is confined too: it can write one folder, and read no secret.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_harness.protocol.confinement import confined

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

    async def is_dirty(self, worktree: str) -> bool:
        """Whether the Worktree differs from its own HEAD; true as well if that cannot be told."""
        try:
            head = await self.import_commit(worktree, "HEAD")
            await self.git("update-ref", "--no-deref", "HEAD", head)
            await self.git("read-tree", head)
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
        return done.stdout.decode(errors="replace").strip()
