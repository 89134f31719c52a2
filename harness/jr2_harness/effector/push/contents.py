"""What must be on its servers before a commit is: its Git LFS objects, and its submodules' new commits.

The commit names each of them by its hash, so nothing goes out but what it pins. Every url is one that was found when
the Workspace was made, and none is read from the Agent's commits.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_harness.protocol.contents import LargeFile, Member
from jr2_harness.protocol.git_remote import lfs_options
from jr2_harness.protocol.push import PushOrder

from ..checkout import GitFailed
from ..large_files import LONGEST_POINTER, copy_checked, pointed_to
from ..vault import Vault
from .destination import Destination
from .repository import Repository

_GITLINK = "160000"
_IDS_AT_ONCE = 1000


class ContentsRefused(Exception):
    """The message says what could not be published."""


@dataclass(frozen=True, slots=True)
class ContentsPush:
    vault: Vault
    order: PushOrder

    async def publish(self, repository: Repository, commit: str, previous: str | None) -> None:
        """For the commits up to `commit` that the remote lacks. Raises `ContentsRefused`."""
        own = Member(
            url=self.order.url, commit=commit, git_dir=str(Path(self.order.worktree).with_name("default") / ".git")
        )
        await self._publish(repository, next(iter(self.order.members), own), commit, previous)

    async def _publish(self, repository: Repository, member: Member, commit: str, previous: str | None) -> None:
        commits = await repository.unpublished(commit, *filter(None, [previous]))
        if not commits:
            return
        options = ("--stdin", "-r", "-c", "--root", "--raw", "-z", "--no-abbrev", "--no-commit-id", "--no-renames")
        changes = list(_changes(await repository.git("diff-tree", *options, stdin=_lines(commits))))
        links = [change for change in changes if change.mode == _GITLINK]
        for path in dict.fromkeys(link.path for link in links):
            entry = await repository.git("--literal-pathspecs", "ls-tree", commit, "--", path)
            if not entry.startswith(_GITLINK):
                continue
            whole_path, linked = posixpath.join(member.path, path), entry.split()[2]
            if inner := next((each for each in self.order.members if each.path == whole_path), None):
                await self._publish_submodule(inner, linked)
            elif not any(link.is_new_link for link in links if link.path == path):
                await self._check_link(whole_path, linked, is_new=False)
            elif not await self._is_in_a_cache(linked):
                if path not in await _declared_paths(repository, commit):
                    raise ContentsRefused(
                        f"{whole_path} is a repository inside the Worktree, and the commit holds only a link to it, so "
                        "its files would not be published. Commit them as plain files, or use `git submodule add URL`"
                    )
                await self._check_link(whole_path, linked, is_new=True)
        files = {change.id: change.path for change in changes if change.mode.startswith("100")}
        if large := await _large_files(repository, member, files):
            await self._upload(repository, member, large)

    # Submodules

    async def _publish_submodule(self, member: Member, commit: str) -> None:
        async with self.vault.scratch() as folder, self.vault.scratch() as private:
            repository = Repository(folder)
            try:
                await repository.create(self._cache(member))
                if not await repository.has(commit):
                    await repository.import_history(self.vault, member.git_dir, commit)
                if await repository.unpublished(commit):
                    await self._publish(repository, member, commit, None)
                    await self._push(repository, self._destination(member.url, private), commit)
            except GitFailed as error:
                raise ContentsRefused(
                    f"the submodule {member.path} cannot be pushed to {member.url}: {error}"
                ) from None

    async def _check_link(self, path: str, commit: str, *, is_new: bool) -> None:
        """Nothing is pushed to a submodule that the Workspace did not begin with, so its server must have the commit.

        As in `git push --recurse-submodules=check`, its clone's remote-tracking branches say whether it does.
        """
        async with self.vault.scratch() as folder:
            repository = Repository(folder)
            await repository.create(self.vault.settings.repos / self.order.cache)
            try:
                clone = posixpath.join(self.order.worktree, path)
                await repository.import_history(self.vault, clone, commit, "refs/remotes/*:refs/remotes/*")
            except GitFailed:
                if not is_new:  # A link that was only changed, and is not checked out, names somebody else's commit.
                    return
                raise ContentsRefused(
                    f"the new submodule {path} is not checked out at {commit[:12]}, so it is not known whether its "
                    "server has that commit. Run `git submodule update --init` for it"
                ) from None
            if await repository.unpublished(commit, "--remotes"):
                raise ContentsRefused(
                    f"the submodule {path} links to {commit[:12]}, which is on no branch of its server, and jr2 pushes "
                    "only to the submodules that the Workspace began with. Link to a commit that is published"
                )

    async def _is_in_a_cache(self, commit: str) -> bool:
        """It is, for a submodule that was moved."""
        for cache in (Repository(self._cache(member)) for member in self.order.members if member.path):
            found = await cache.run("git", f"--git-dir={cache.folder}", "cat-file", "-e", f"{commit}^{{commit}}")
            if found.returncode == 0:
                return True
        return False

    async def _push(self, repository: Repository, to: Destination, commit: str) -> None:
        """Never by force, since a commit that was pushed before may still be linked to."""
        ref = f"refs/heads/{self.order.branch}"
        done = await repository.run("git", "push", "--porcelain", "--", to.url, f"{commit}:{ref}", env=to.env)
        if b"[rejected]" in done.stdout:
            await repository.git("push", "--", to.url, f"{commit}:{ref}-{commit[:12]}", env=to.env)
        elif done.returncode:
            raise GitFailed((done.stdout + done.stderr).decode(errors="replace").strip())

    # Git LFS

    async def _upload(self, repository: Repository, member: Member, files: dict[LargeFile, str]) -> None:
        """git-lfs skips what the server has, and has the server confirm the rest."""
        names = ", ".join(list(files.values())[:5])
        async with self.vault.scratch() as private:
            try:
                to = self._destination(member.lfs_push_url or member.url, private)
                lfs = [*lfs_options(to.url, member.lfs_push_url), "lfs"]
                for file, name in files.items():
                    stores = (Path(member.git_dir), self._cache(member))
                    if not await trio.to_thread.run_sync(
                        copy_checked, file, stores, repository.folder / file.stored_at
                    ):
                        await self._download(repository, lfs, to, file, name)
                ids = [file.oid for file in files]
                for start in range(0, len(ids), _IDS_AT_ONCE):
                    await repository.git(*lfs, "push", "--object-id", "origin", *ids[start:][:_IDS_AT_ONCE], env=to.env)
            except GitFailed as error:
                raise ContentsRefused(f"the LFS objects of {names} cannot be uploaded: {error}") from None

    async def _download(
        self, repository: Repository, lfs: list[str], to: Destination, file: LargeFile, name: str
    ) -> None:
        """A file that was only renamed may never have been fetched."""
        blob = await repository.git("hash-object", "-w", "--stdin", stdin=file.pointer())
        tree = await repository.git("mktree", stdin=f"100644 blob {blob}\tfile\n".encode())
        if (await repository.run("git", *lfs, "fetch", "origin", tree, env=to.env)).returncode:
            raise ContentsRefused(f"{name} is an LFS pointer, and neither the Workspace nor the server has its content")

    def _cache(self, member: Member) -> Path:
        return self.vault.settings.repos / self.order.cache / member.cache

    def _destination(self, url: str, private: Path) -> Destination:
        match = self.order.credential if url == self.order.url else self.order.member_credentials.get(url)
        credential = self.vault.values.pushes.get(match or "")
        if url.startswith(("http://", "git://")):
            raise GitFailed(f"{url} is not encrypted")
        if credential is None or credential.problem:
            raise GitFailed((credential and credential.problem) or f"the Workspace has no credential for {url}")
        return Destination.of(self.vault, url, credential, private)


@dataclass(frozen=True, slots=True)
class _Change:
    path: str
    mode: str
    id: str
    is_new_link: bool


def _changes(raw: str) -> Iterator[_Change]:
    """From git's raw diffs. That of a merge has a colon, a mode and an id for each parent."""
    fields = raw.split("\0")
    for head, path in zip(fields[:-1:2], fields[1::2], strict=True):
        words, parents = head.lstrip(":").split(), head.count(":")
        yield _Change(path, words[parents], words[2 * parents + 1], _GITLINK not in words[:parents])


async def _declared_paths(repository: Repository, commit: str) -> set[str]:
    """Of the submodules for which `.gitmodules` has a url that works outside the Sandbox."""
    listing = await repository.run("git", "config", "--null", "--list", f"--blob={commit}:.gitmodules")
    entries = listing.stdout.decode(errors="surrogateescape").split("\0")
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in entries)}
    urls = {path: settings.get(f"{key[:-4]}url") for key, path in settings.items() if key.endswith(".path")}
    return {path for path, url in urls.items() if url and not url.startswith(("/", "./", "file:", "ext::"))}


async def _large_files(repository: Repository, member: Member, blobs: dict[str, str]) -> dict[LargeFile, str]:
    """The blobs that are LFS pointers, with their paths."""
    sizes = await repository.git("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=_lines(list(blobs)))
    small = [id for id, size in map(str.split, sizes.splitlines()) if int(size) < LONGEST_POINTER]
    output, at, found = await repository.output("git", "cat-file", "--batch", stdin=_lines(small)), 0, {}
    for id in small:
        start = output.index(b"\n", at) + 1
        end = start + int(output[at:start].split()[2])
        if file := pointed_to(output[start:end], member):
            found[file] = posixpath.join(member.path, blobs[id])
        at = end + 1
    return found


def _lines(ids: list[str]) -> bytes:
    return "".join(f"{id}\n" for id in ids).encode()
