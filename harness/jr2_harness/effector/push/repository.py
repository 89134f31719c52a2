"""The fresh bare repository that a push goes out from.

It borrows the objects of the Repo's cache, which no Agent can write. So only the Agent's own commits are
copied into it, and the cache's refs say which commits the remote has.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from jr2_harness.protocol.git_remote import plain_environment, run_with_children

from ..checkout import Checkout, GitFailed
from ..vault import Vault


@dataclass(frozen=True, slots=True)
class Repository:
    folder: Path

    async def create(self, cache: Path) -> None:
        object_format = await self.git(f"--git-dir={cache}", "rev-parse", "--show-object-format")
        await self.git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        (self.folder / "objects/info/alternates").write_text(f"{cache}/objects\n")
        if (cache / "shallow").exists():
            shutil.copyfile(cache / "shallow", self.folder / "shallow")
        with open(self.folder / "config", "a") as config:  # noqa: ASYNC230
            config.write("[http]\nfollowRedirects = false\n[gc]\nauto = 0\n[maintenance]\nauto = false\n")

    async def import_history(self, vault: Vault, worktree: str, revision: str, *refspecs: str) -> str:
        """Copy a commit and its ancestors, and any `refspecs`, checking each object. Returns the commit's id."""
        await Checkout(vault, self.folder).git(
            *("-c", "fetch.fsckObjects=true", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"),
            *("--upload-pack=git -c 'safe.directory=*' upload-pack", "--", worktree, revision, *refspecs),
        )
        return await self.git("rev-parse", "--verify", "FETCH_HEAD^{commit}")

    async def has(self, commit: str) -> bool:
        return (await self.run("git", "cat-file", "-e", f"{commit}^{{commit}}")).returncode == 0

    async def is_ancestor(self, older: str, newer: str) -> bool:
        """A commit is its own ancestor. One that is not here is nobody's."""
        return (await self.run("git", "merge-base", "--is-ancestor", older, newer)).returncode == 0

    async def unpublished(self, commit: str, *others: str) -> list[str]:
        """`commit` and its ancestors, but for those of `others` and of the remote's refs; oldest first."""
        order = ("--topo-order", "--reverse")
        return (await self.git("rev-list", *order, commit, "--not", "--alternate-refs", *others)).split()

    async def git(self, *arguments: str, env: Mapping[str, str] = {}, stdin: bytes = b"") -> str:
        output = await self.output("git", *arguments, env=env, stdin=stdin)
        return output.decode(errors="surrogateescape").removesuffix("\n")

    async def output(self, *argv: str, env: Mapping[str, str] = {}, stdin: bytes = b"") -> bytes:
        done = await self.run(*argv, env=env, stdin=stdin)
        if done.returncode:
            raise GitFailed(done.stderr.decode(errors="replace").strip())
        return done.stdout

    async def run(self, *argv: str, env: Mapping[str, str] = {}, stdin: bytes = b"") -> CompletedProcess[bytes]:
        try:
            return await run_with_children(argv, cwd=self.folder, env={**plain_environment(), **env}, stdin=stdin)
        except OSError as error:
            raise GitFailed(f"cannot run {argv[0]}: {error.strerror}") from None
