"""The local Repo caches: one bare clone for each identity, shared by every Sandbox that mounts it.

A cache is fetched only when a Sandbox is made or asks, so nothing runs at rest. Only a fetch that began after
an ask answers it, and asks that come together share one. A job belongs to no asker: a clone that one
Workspace gave up on goes on for the next.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import trio
from pydantic import BaseModel, ConfigDict, ValidationError

from jr2_harness.protocol.contents import Wanted
from jr2_harness.protocol.disk import replace_file
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.config.section import located
from jr2_trio.authoring.repo_urls import parse_url
from jr2_trio.sandbox import git_cache
from jr2_trio.sandbox.cache_contents import CacheContents
from jr2_trio.sandbox.freshness import fetch_again
from jr2_trio.sandbox.git_cache import CacheGitFailed, Remote
from jr2_trio.sandbox.port import Binding, SandboxError, SandboxSpec
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import LoadError
from jr2_trio.wire.repos import FetchAnswer, Fetched, RepoNodeState, RepoStatus, Stale

from .folders import remove_tree
from .shortages import lacking

_logger = logging.getLogger("jr2.sandbox")
_JOBS_AT_ONCE = 4
_ASK_LIMIT = 75
_OPEN_ASKS = 16
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


class RepoRecord(BaseModel):
    """`repos/<key>.json`, beside the cache."""

    model_config = ConfigDict(defer_build=True)

    key: str
    url: str
    identity: str
    bound: bool = False
    last_attached: float | None = None
    attempted: Literal["Clone", "Fetch"] | None = None
    last_attempt: float | None = None
    last_fetched: float | None = None
    last_error: str | None = None


@dataclass(slots=True)
class _Repo:
    record: RepoRecord
    one_job: trio.StrictFIFOLock = field(default_factory=trio.StrictFIFOLock)
    next_job: trio.Event | None = None
    """Set when the job that has not begun yet is over."""
    wanted: set[Wanted] = field(default_factory=set)
    """What that job is to fetch besides the Repo's own objects."""
    limit: float = git_cache.FETCH_LIMIT
    """How long that job may fetch. A new Sandbox cannot do without it, and the cache may be months behind."""
    open_asks: int = 0


def read_records(state: Path) -> list[RepoRecord]:
    records = []
    for file in sorted(state.glob("repos/*.json")):
        with contextlib.suppress(OSError, ValidationError):  # The next fetch writes it again.
            records.append(RepoRecord.model_validate_json(file.read_bytes()))
    return records


def evict(state: Path, key: str) -> None:
    cache = state / "repos" / key
    cache.with_suffix(".cloning").touch()
    remove_tree(cache)
    for suffix in (".json", ".job", ".cloning"):
        cache.with_suffix(suffix).unlink(missing_ok=True)


class RepoCaches:
    def __init__(self, state: Path, instance: Path, config: Callable[[], Config], nursery: trio.Nursery) -> None:
        self._state = state
        self._instance = instance
        self._config = config
        self._nursery = nursery
        self._folder = state / "repos"
        self._jobs = trio.CapacityLimiter(_JOBS_AT_ONCE)
        self._repos = {record.key: _Repo(record) for record in read_records(state)}

    async def bind(self, bound: Sequence[Binding]) -> None:
        for binding in bound:
            self._repo(binding)
        keys = {binding.key for binding in bound}
        for repo in list(self._repos.values()):
            if repo.record.bound != (repo.record.key in keys):
                repo.record.bound = not repo.record.bound
                await self._save(repo)

    def _refresh(self, binding: Binding) -> trio.Event:
        """The event is set when the job is over, however it went."""
        url = parse_url(binding.url)
        if url.scheme == "file" and Path(url.path).resolve().is_relative_to(self._state):
            raise SandboxError(f"Repo Slot {binding.slot}: {binding.url} is inside jr2's own state folder.")
        repo = self._repo(binding)
        repo.record.last_attached, repo.limit = time.time(), git_cache.LONG_FETCH_LIMIT
        return self._refreshed(repo, binding)

    async def wait_fresh(self, spec: SandboxSpec) -> None:
        """Clone or fetch each Repo of a new Sandbox. Raises `SandboxError`."""

        async def fetch(binding: Binding) -> str | None:
            await self._refresh(binding).wait()
            return self._fetch_error(binding)

        for refresh in [self._refresh(binding) for binding in spec.repos]:
            await refresh.wait()
        for binding in [binding for binding in spec.repos if self._fetch_error(binding)]:
            await fetch_again(spec, binding, partial(fetch, binding))

    def _fetch_error(self, binding: Binding) -> str | None:
        """Raises if there is no cache, or the machine is short of something, which the caller waits out."""
        error = self._repo(binding).record.last_error
        if not git_cache.is_present(self._folder / binding.key) or lacking(error):
            raise SandboxError(f"Repo Slot {binding.slot}: cannot clone {binding.url}: {error}")
        return error

    async def fetch_contents(self, binding: Binding, wanted: Wanted) -> None:
        await self._refreshed(self._repo(binding), binding, [wanted]).wait()

    async def ask(self, binding: Binding, wanted: Sequence[Wanted]) -> FetchAnswer:
        repo = self._repo(binding)
        why: str | None = f"more than {_OPEN_ASKS} fetches of this Repo are waiting"
        if repo.open_asks < _OPEN_ASKS:
            repo.open_asks += 1
            why = f"the remote did not answer within {_ASK_LIMIT} s"
            try:
                with trio.move_on_after(_ASK_LIMIT):
                    await self._refreshed(repo, binding, wanted).wait()
                    why = repo.record.last_error
            finally:
                repo.open_asks -= 1
        fetched = repo.record.last_fetched
        if why is None and fetched is not None:
            return Fetched(fetched=instant(fetched))
        return Stale(stale=why or "never fetched", as_of=None if fetched is None else instant(fetched))

    def statuses(self) -> list[RepoStatus]:
        # `jr2 gc` evicts from outside this process, so the disk says which Repos there are.
        return [self._status(record) for record in read_records(self._state)]

    def _status(self, record: RepoRecord) -> RepoStatus:
        attached, attempt, fetched = (
            None if at is None else instant(at)
            for at in (record.last_attached, record.last_attempt, record.last_fetched)
        )
        present = git_cache.is_present(self._folder / record.key)
        node = RepoNodeState(
            node="local",
            present=present,
            synced=present and record.last_error is None,
            attempted=record.attempted,
            last_attempt=attempt,
            last_fetched=fetched,
            last_error=record.last_error,
        )
        return RepoStatus(
            key=record.key,
            url=record.url,
            identity=record.identity,
            bound=record.bound,
            last_attached=attached,
            nodes=[node] if record.attempted else [],
        )

    def _repo(self, binding: Binding) -> _Repo:
        if binding.key not in self._repos:
            self._repos[binding.key] = _Repo(RepoRecord(key=binding.key, url=binding.url, identity=binding.identity))
        return self._repos[binding.key]

    def _refreshed(self, repo: _Repo, binding: Binding, wanted: Sequence[Wanted] = ()) -> trio.Event:
        repo.wanted.update(wanted)
        if repo.next_job is None:
            repo.next_job = trio.Event()
            self._nursery.start_soon(self._job, repo, binding.url, repo.next_job, name=f"repo {binding.key}")
        return repo.next_job

    async def _job(self, repo: _Repo, url: str, over: trio.Event) -> None:
        cache, record = self._folder / repo.record.key, repo.record
        async with repo.one_job, self._jobs:
            wanted, repo.wanted, repo.next_job = repo.wanted, set(), None
            limit, repo.limit = repo.limit, git_cache.FETCH_LIMIT
            began, present = time.time(), git_cache.is_present(cache)
            try:
                await self._bring_up_to_date(cache, record, url, present, limit)
                record.last_fetched, record.last_error = began, None
            except (CacheGitFailed, LoadError, OSError, RuntimeError, UnicodeError) as error:
                record.last_error = str(error)
            try:
                await CacheContents(cache, url, self._config().git, self._remote_for).fetch(wanted)
            except (OSError, RuntimeError) as error:
                record.last_error = str(error)
            record.attempted, record.last_attempt = "Fetch" if present else "Clone", began
            await self._save(repo)
            over.set()
            if record.last_error is None:
                try:
                    await git_cache.repack_if_due(cache)
                except (CacheGitFailed, OSError, RuntimeError) as error:
                    _logger.warning("the cache of %s was not repacked: %s", record.identity, error)

    async def _bring_up_to_date(self, cache: Path, record: RepoRecord, url: str, present: bool, limit: float) -> None:
        """The first spelling of a Repo's url wins for as long as it works."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        update = partial(git_cache.fetch, limit=limit) if present else git_cache.clone
        try:
            await update(cache, self._remote(record.url))
        except (CacheGitFailed, OSError):
            # A spelling with no TLS never replaces one that worked: the cache is shared.
            if url == record.url or (present and parse_url(url).scheme in ("http", "git")):
                raise
            await update(cache, self._remote(url))
            record.url = url

    async def _remote_for(self, url: str) -> Remote:
        return self._remote(url)

    def _remote(self, text: str) -> Remote:
        config, url = self._config(), parse_url(text)
        entry = config.git.credential_for(url.identity)
        if url.scheme == "file":
            return Remote(url.path)
        if url.scheme == "ssh":
            return Remote(
                text,
                ssh_key=self._read(entry.ssh_key if entry else None),
                known_hosts=self._read(entry.known_hosts if entry else None),
                seen_hosts=self._folder / "known_hosts",
                users_hosts=Path(os.path.expanduser("~/.ssh/known_hosts")),
                ca_bundle=self._trust(config),  # Its LFS server speaks https.
            )
        unseen = url.scheme == "https" or url.host.startswith(tuple(f"{host}:" for host in _LOOPBACK))
        token = os.environ.get(entry.token, "").strip() if entry and entry.token and unseen else None
        remote = Remote(text, token=token, ca_bundle=self._trust(config))
        return replace(remote, username=entry.username) if entry else remote

    def _trust(self, config: Config) -> Path | None:
        if config.ca_bundle is None:
            return None
        from jr2_trio.sandbox.custody import trusted_roots

        bundle = self._folder / "ca-bundle.pem"
        replace_file(bundle, trusted_roots(config, self._instance))
        return bundle

    def _read(self, file: str | Path | None) -> str | None:
        return None if file is None else located(file, self._instance).read_text("utf-8-sig")

    async def _save(self, repo: _Repo) -> None:
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            file = self._folder / f"{repo.record.key}.json"
            await trio.to_thread.run_sync(replace_file, file, repo.record.model_dump_json())
        except (OSError, RuntimeError) as error:
            _logger.warning("the state of %s was not saved: %s", repo.record.identity, error)
