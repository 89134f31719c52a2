"""The cache agent's loop. Demand comes from pods and not from Sandboxes, since a pod outlives its Sandbox."""

import logging
import random
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import trio

from jr2_harness.protocol.contents import ContentsAsk
from jr2_trio.authoring.config import Git, GitCredential
from jr2_trio.authoring.durations import seconds
from jr2_trio.authoring.repo_urls import parse_url
from jr2_trio.cluster import names
from jr2_trio.cluster.cache.plan import CacheJob, next_job, retry_pause
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import POD, REPO, SECRET, Object
from jr2_trio.cluster.kube.mirror import Mirror
from jr2_trio.cluster.kube.queue import WorkQueue
from jr2_trio.cluster.kube.secrets import secret_values
from jr2_trio.cluster.kube.views import Pod, this_second
from jr2_trio.cluster.resources import NodeCache, Repo
from jr2_trio.sandbox import git_cache
from jr2_trio.sandbox.cache_contents import CacheContents

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 10 * 60


@dataclass(slots=True)
class _Cache:
    report: NodeCache
    due: datetime
    failures: int = 0


class CacheAgent:
    def __init__(self, kube: Kube, namespace: str, node: str, folder: Path) -> None:
        self._kube = kube
        self._namespace = namespace
        self._node = node
        self._folder = folder
        self._caches: dict[str, _Cache] = {}
        self._queue = WorkQueue(self._reconcile, workers=4)
        self._repos = Mirror(kube, REPO, Repo, self._on_repo, namespace=namespace)
        self._pods = Mirror(
            kube,
            POD,
            Pod,
            self._on_pod,
            namespace=namespace,
            labelSelector=names.SANDBOX_LABEL,
            fieldSelector=f"spec.nodeName={node}",
        )

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._repos.run)
            nursery.start_soon(self._pods.run)
            await self._repos.listed.wait()
            await self._pods.listed.wait()
            nursery.start_soon(self._queue.run)
            task_status.started()
            while True:
                for entry in await trio.Path(self._folder).iterdir():
                    if await entry.is_dir():
                        self._queue.wake(entry.name)
                try:
                    await self._withdraw_for_absent_nodes()
                except ClusterError as error:
                    log.warning("%s", error)
                await trio.sleep(_SWEEP_SECONDS)

    async def _withdraw_for_absent_nodes(self) -> None:
        """A node that leaves says nothing, and its reports would pile up. An agent that is back repeats its own."""
        agents = await self._kube.items(POD, self._namespace, labelSelector=f"{names.APP_LABEL}={names.CACHE_AGENT}")
        staffed = {self._node, *(agent["spec"].get("nodeName") for agent in agents)}
        for repo in list(self._repos.items.values()):
            for node in {report.node for report in repo.status.nodes} - staffed:
                await self._write_as(node, REPO.new(repo.metadata.name))

    def _on_repo(self, before: Repo | None, after: Repo | None) -> None:
        if repo := after or before:
            self._queue.wake(repo.metadata.name)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if pod := after or before:
            for key in _mounted(pod):
                self._queue.wake(key)

    async def _reconcile(self, key: str) -> float | None:
        repo, asked = self._repos.items.get((self._namespace, key)), self._latest_ask(key)
        if repo is None:
            self._caches.pop(key, None)
            if asked is None:
                await trio.to_thread.run_sync(_remove, self._folder / key)
            return None
        now = datetime.now(UTC)
        cache = self._caches.setdefault(key, _Cache(repo.status.on(self._node) or NodeCache(node=self._node), now))
        cache.report = cache.report.model_copy(update={"present": git_cache.is_present(self._folder / key)})
        step = next_job(cache.report, generation=repo.metadata.generation, asked=asked, due=cache.due, now=now)
        if isinstance(step, CacheJob):
            await self._attempt(step, repo, cache)
            await self._publish(repo, cache.report)
            if cache.report.present:
                await self._repack(key)
            return 0
        await self._publish(repo, cache.report)
        return None if step is None else (step - now).total_seconds()

    def _latest_ask(self, key: str) -> datetime | None:
        asks = (
            moment
            for pod in self._pods.items.values()
            if not pod.ended and key in _mounted(pod)
            for moment in (pod.metadata.creation_timestamp, pod.metadata.moment(names.ASKED + key))
        )
        return max(filter(None, asks), default=None)

    async def _attempt(self, job: CacheJob, repo: Repo, cache: _Cache) -> None:
        secret = repo.spec.secret_ref.name if repo.spec.secret_ref else None
        folder, remote = self._folder / repo.metadata.name, await self._remote(repo.spec.url, secret)
        began, error = this_second(), None
        try:
            match job.kind:
                case "Probe":
                    await git_cache.probe(remote)
                case "Clone":
                    await git_cache.clone(folder, remote)
                case "Fetch":
                    await git_cache.fetch(folder, remote, job.fetch_limit)
        except (git_cache.CacheGitFailed, OSError, ValueError) as failure:
            error = str(failure)
        if job.kind != "Probe" and git_cache.is_present(folder):
            await self._fetch_contents(repo)
        log.info("%s of %s: %s", job.kind, repo.spec.url, error or "done")
        fetched = error is None and job.kind != "Probe"
        cache.report = NodeCache(
            node=self._node,
            present=git_cache.is_present(folder),
            synced=error is None,
            attempted=job.kind,
            last_attempt=began,
            last_fetched=began if fetched else cache.report.last_fetched,
            last_error=error,
            observed_generation=repo.metadata.generation,
        )
        cache.failures = cache.failures + 1 if error and job.kind != "Fetch" else 0
        interval = max(seconds(repo.spec.refresh_interval), 1) * random.uniform(0.8, 1.2)
        cache.due = datetime.now(UTC) + timedelta(seconds=retry_pause(cache.failures) if cache.failures else interval)

    async def _fetch_contents(self, repo: Repo) -> None:
        """The submodules and LFS files that this node's pods ask for."""
        key, live = repo.metadata.name, [pod for pod in self._pods.items.values() if not pod.ended]
        for text in {pod.metadata.annotations.get(names.ASKED_FOR + key, "") for pod in live} - {""}:
            try:
                ask = ContentsAsk.model_validate_json(text)
                fence = Git(credentials=[GitCredential(match=match) for match in ask.fence])
                contents = CacheContents(self._folder / key, repo.spec.url, fence, partial(self._remote_within, fence))
                await contents.fetch(ask.wanted)
            except (OSError, ValueError) as failure:
                log.warning("cannot fetch the submodules and LFS files of %s: %s", repo.spec.url, failure)

    async def _remote_within(self, fence: Git, url: str) -> git_cache.Remote:
        parsed = parse_url(url)
        if parsed.scheme == "file":
            raise ValueError(f"{url} is a path on one machine, which a cluster cannot reach")
        entry = fence.credential_for(parsed.identity)
        is_encrypted = parsed.scheme in ("https", "ssh")
        return await self._remote(url, names.git_secret(entry.match if entry else None) if is_encrypted else None)

    async def _remote(self, url: str, secret_name: str | None) -> git_cache.Remote:
        secret = await self._kube.get(SECRET, self._namespace, secret_name) if secret_name else None
        values = {key: value.decode() for key, value in secret_values(secret or {}).items()}
        return git_cache.Remote(
            url,
            token=values.get("password"),
            username=values.get("username", ""),
            ssh_key=values.get("identity"),
            known_hosts=values.get("known_hosts"),
            seen_hosts=self._folder / ".known_hosts",
        )

    async def _publish(self, repo: Repo, report: NodeCache) -> None:
        if report != repo.status.on(self._node):
            await self._write_as(self._node, REPO.new(repo.metadata.name, status={"nodes": [report.wire()]}))

    async def _write_as(self, node: str, body: Object) -> None:
        manager = f"{names.CACHE_AGENT}-{node}"[:128]
        await self._kube.apply(REPO, self._namespace, body, manager=manager, subresource="status")

    async def _repack(self, key: str) -> None:
        try:
            await git_cache.repack_if_due(self._folder / key)
        except git_cache.CacheGitFailed as failure:
            log.warning("cannot repack %s: %s", key, failure)


def _mounted(pod: Pod) -> list[str]:
    volumes = (volume.name for volume in pod.spec.volumes)
    return [name.removeprefix(names.REPO_VOLUME) for name in volumes if name.startswith(names.REPO_VOLUME)]


def _remove(cache: Path) -> None:
    if cache.exists():
        shutil.rmtree(cache)
    cache.with_name(f"{cache.name}.cloning").unlink(missing_ok=True)
