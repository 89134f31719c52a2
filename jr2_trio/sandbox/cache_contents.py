"""Bringing a commit's submodules and Git LFS files into its Repo's cache. Each back end decides when.

A repository's files name these urls, so each must pass the same fence as a url in a run's input: it matches an entry
of `git.credentials`, and gets that entry's credential and no other.
"""

import contextlib
import logging
import os
import posixpath
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from jr2_harness.protocol.contents import Contents, LargeFile, Member, Wanted, repo_of_lfs_server
from jr2_harness.protocol.git_remote import lfs_options
from jr2_trio.authoring.config import Git
from jr2_trio.authoring.repo_urls import identity_of, key_of, parse_url
from jr2_trio.wire.errors import LoadError

from . import git_cache
from .git_cache import CLONE_LIMIT, FETCH_LIMIT, CacheGitFailed, Remote, run_git

_logger = logging.getLogger("jr2.sandbox")
_DEEPEST, _MOST_SUBMODULES = 8, 500
_FAILURES = (CacheGitFailed, LoadError, OSError, ValueError)


@dataclass(frozen=True, slots=True)
class CacheContents:
    """`url` is the Repo's, and `remote_for` gives any admitted url its credential."""

    cache: Path
    url: str
    fence: Git
    remote_for: Callable[[str], Awaitable[Remote]]

    async def fetch(self, wanted: Iterable[Wanted]) -> None:
        """What cannot be had is a `problem` in its listing."""
        for each in sorted(wanted, key=lambda each: each.file is not None):
            listing = self.cache / each.listed_at
            if each.file is not None:
                try:
                    await self._fetch_file(Contents.model_validate_json(listing.read_bytes()), each.file)
                except _FAILURES as error:
                    _logger.warning("the LFS object %s of %s was not fetched: %s", each.file.oid, self.url, error)
                continue
            members: list[Member] = []
            try:
                await self._add(Member(url=self.url, commit=each.commit), each.base, each, members, 0)
                contents = Contents(base=each.base, members=tuple(members))
            except _FAILURES as error:
                contents = Contents(base=each.base, problem=str(error))
            listing.parent.mkdir(exist_ok=True)
            draft = listing.with_suffix(".new")
            draft.write_bytes(contents.model_dump_json().encode())
            draft.replace(listing)

    async def _add(self, member: Member, base: str, wanted: Wanted, members: list[Member], depth: int) -> None:
        if depth > _DEEPEST or len(members) > _MOST_SUBMODULES:
            raise ValueError(f"it has over {_MOST_SUBMODULES} submodules, or they are nested over {_DEEPEST} deep")
        members.append(member := await self._with_large_files(member, base) if wanted.lfs else member)
        for name, path, url, commit in await self._submodules(member) if wanted.submodules else ():
            whole_path = posixpath.join(member.path, path)
            try:
                url = self._admitted_submodule(member, path, url)
                cache = f"modules/{key_of(identity_of(url))}"
                inner = Member(path=whole_path, parent=member.path, name=name, url=url, cache=cache, commit=commit)
                await self._fetch_submodule(inner)
            except _FAILURES as error:
                raise ValueError(f"the submodule {whole_path}: {error}") from None
            await self._add(inner, commit, wanted, members, depth + 1)

    # Submodules

    async def _submodules(self, member: Member) -> list[tuple[str, str, str, str]]:
        """The name, path, url and commit of each that git itself would check out."""
        settings, found = await self._settings(member, f"{member.commit}:.gitmodules"), []
        for key, path in settings.items():
            name = key.removeprefix("submodule.").removesuffix(".path")
            url, update = (settings.get(f"submodule.{name}.{field}") for field in ("url", "update"))
            if key != f"submodule.{name}.path" or not url or update == "none":
                continue
            if {"", ".", "..", ".git"} & {*name.split("/"), *path.rstrip("/").split("/")}:
                raise ValueError(f"its .gitmodules has the name {name!r} or the path {path!r}, which is not safe")
            entry = await self._read(member, "--literal-pathspecs", "ls-tree", member.commit, "--", path.rstrip("/"))
            if entry.startswith("160000 "):
                found.append((name, path.rstrip("/"), url, entry.split()[2]))
        return found

    def _admitted_submodule(self, parent: Member, path: str, written: str) -> str:
        around = parse_url(parent.url)
        if around.scheme == "file":
            # A local checkout lends its own copy, which is part of the folder that was admitted.
            folder, inside = Path(around.path).resolve(), Path(around.path, path).resolve()
            if (inside / ".git").exists() and inside.is_relative_to(folder):
                return posixpath.join(around.path, path)
        if written.startswith(("./", "../")):
            url = _beside(parent.url, posixpath.normpath(posixpath.join(around.path, written)))
        else:
            # On its parent's host, it is reached as its parent is: a token opens no ssh url.
            named = parse_url(written)
            url = _beside(parent.url, named.path) if named.host == around.host else written
        self._admit(url, parent, 'give the Repo Slot "submodules": False')
        return url

    def _admit(self, url: str, parent: Member, otherwise: str) -> None:
        identity = identity_of(url)
        if identity != identity_of(parent.url) and self.fence.credential_for(identity) is None:
            raise ValueError(
                f'{url} matches no entry of git.credentials. Add GitCredential(match="{identity}") to admit it, '
                f"or {otherwise} to go without."
            )

    async def _fetch_submodule(self, member: Member) -> None:
        """As for a Repo, a cache that has the commit will do when its remote cannot be reached."""
        cache, remote = self.cache / member.cache, await self.remote_for(member.url)
        if git_cache.is_present(cache):
            with contextlib.suppress(CacheGitFailed):
                await git_cache.fetch(cache, remote)
        else:
            await git_cache.clone(cache, remote)
        if not await self._read(member, "rev-parse", "--quiet", "--verify", f"{member.commit}^{{commit}}"):
            await git_cache.fetch_commit(cache, remote, member.commit)

    # Git LFS

    async def _with_large_files(self, member: Member, base: str) -> Member:
        attributes = ":(glob)**/.gitattributes"
        if not await self._read(member, "grep", "-l", "filter=lfs", member.commit, "--", attributes):
            return member
        if shutil.which("git-lfs") is None:
            raise ValueError('it uses Git LFS. Install git-lfs, or give the Repo Slot "lfs": False to go without.')
        settings = await self._settings(member, f"{base}:.lfsconfig")
        server = settings.get("lfs.url") or settings.get("remote.origin.lfsurl")
        servers = {"lfs_url": server, "lfs_push_url": settings.get("lfs.pushurl") or server}
        for url in filter(None, servers.values()):
            try:
                self._admit(repo_of_lfs_server(url), member, 'give the Repo Slot "lfs": False')
            except ValueError as error:
                raise ValueError(f"the LFS server in {posixpath.join(member.path, '.lfsconfig')}: {error}") from None
        member = member.model_copy(update={"lfs": True, **servers})
        chosen = [f"--{kind}={settings.get(f'lfs.fetch{kind}', '')}" for kind in ("include", "exclude")]
        async with self._open_lfs(member) as (lfs, remote):
            try:
                await run_git([*lfs, "fetch", *chosen, "origin", member.commit], CLONE_LIMIT, remote)
            except CacheGitFailed as error:
                listed = await run_git([*lfs, "ls-files", "--long", *chosen, member.commit], FETCH_LIMIT)
                files = [(line[:64], posixpath.join(member.path, line[67:])) for line in listed.splitlines()]
                store = self.cache / member.cache / "lfs/objects"
                if lacking := [name for oid, name in files if not (store / oid[:2] / oid[2:4] / oid).exists()]:
                    more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
                    raise ValueError(f"the LFS file {lacking[0]}{more} cannot be fetched: {error}") from None
        return member

    async def _fetch_file(self, contents: Contents, file: LargeFile) -> None:
        member = next((each for each in contents.members if each.cache == file.cache), None)
        if member is not None and not (self.cache / member.cache / file.stored_at).exists():
            async with self._open_lfs(member) as (lfs, remote):
                # git-lfs fetches by tree, so the object is given one to be in.
                write = [lfs[0], "hash-object", "-w", "--stdin"]
                blob = (await run_git(write, FETCH_LIMIT, stdin=file.pointer())).strip()
                tree = await run_git([lfs[0], "mktree"], FETCH_LIMIT, stdin=f"100644 blob {blob}\tfile\n".encode())
                await run_git([*lfs, "fetch", "origin", tree.strip()], CLONE_LIMIT, remote)

    @contextlib.asynccontextmanager
    async def _open_lfs(self, member: Member) -> AsyncIterator[tuple[list[str], Remote]]:
        """The arguments that start git-lfs, in an empty repository so that it finds no `.lfsconfig` by itself."""
        cache = self.cache / member.cache
        remote = await self.remote_for(repo_of_lfs_server(member.lfs_url or member.url))
        object_format = (await self._read(member, "rev-parse", "--show-object-format")).strip()
        with tempfile.TemporaryDirectory(prefix="jr2-lfs-") as empty:
            await run_git(["init", "--bare", "--template=", f"--object-format={object_format}", empty], FETCH_LIMIT)
            Path(empty, "objects/info/alternates").write_bytes(os.fsencode(cache / "objects"))  # noqa: ASYNC240
            # Not by `lfs.storage`, which git-lfs would apply to a remote on this machine too.
            (cache / "lfs").mkdir(exist_ok=True)
            os.symlink(cache / "lfs", f"{empty}/lfs")
            yield [f"--git-dir={empty}", *lfs_options(member.url, member.lfs_url), "lfs"], remote

    async def _settings(self, member: Member, file: str) -> dict[str, str]:
        listing = await self._read(member, "config", "--null", "--list", f"--blob={file}")
        return {key: value for key, _, value in (entry.partition("\n") for entry in listing.split("\0"))}

    async def _read(self, member: Member, *arguments: str) -> str:
        """Empty if git finds nothing."""
        return await run_git([f"--git-dir={self.cache / member.cache}", *arguments], FETCH_LIMIT, may_fail=True)


def _beside(url: str, path: str) -> str:
    """`url`, with another absolute path."""
    if url.startswith("/"):
        return path
    if "://" in url:
        parts = urlsplit(url)
        return f"{parts.scheme}://{parts.netloc}{quote(path, safe='/~')}"
    host, _, own = url.rpartition(":")
    return f"{host}:{path if own.startswith('/') else path.lstrip('/')}"
