"""The operator's loop.

Mirrors may lag, so nothing irreversible is done on a mirror's word: before a pod is created or declared lost, the
API server is asked. Every write to a Sandbox names the version that it was judged from, so a stale verdict is
refused, and judged again.
"""

from datetime import UTC, datetime

import trio

from jr2_trio.authoring.durations import seconds
from jr2_trio.cluster import names
from jr2_trio.cluster.errors import ApiError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import POD, REPO, SANDBOX, SERVICE
from jr2_trio.cluster.kube.mirror import Key, Mirror, key_of
from jr2_trio.cluster.kube.queue import WorkQueue
from jr2_trio.cluster.kube.views import Pod, Resource, this_second
from jr2_trio.cluster.operator import status
from jr2_trio.cluster.operator.admission import forbidden
from jr2_trio.cluster.operator.pod import asks, pod_for, service_for
from jr2_trio.cluster.resources import Phase, Repo, SandboxResource, SandboxStatus

_POD_REFUSALS = (400, 403, 422)


class Operator:
    def __init__(self, kube: Kube) -> None:
        ours = f"{names.MANAGED_BY}={names.BY_OPERATOR}"
        self._kube = kube
        self._sandbox_queue = WorkQueue(self._reconcile_sandbox, workers=16)
        self._repo_queue = WorkQueue(self._reconcile_repo, workers=4)
        self._sandboxes = Mirror(kube, SANDBOX, SandboxResource, self._wake_namesake)
        self._pods = Mirror(kube, POD, Pod, self._wake_namesake, labelSelector=ours)
        self._services = Mirror(kube, SERVICE, Resource, self._wake_namesake, labelSelector=ours)
        self._repos = Mirror(kube, REPO, Repo, self._on_repo)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        mirrors = (self._sandboxes, self._pods, self._services, self._repos)
        async with trio.open_nursery() as nursery:
            for mirror in mirrors:
                nursery.start_soon(mirror.run)
            for mirror in mirrors:
                await mirror.listed.wait()
            nursery.start_soon(self._sandbox_queue.run)
            nursery.start_soon(self._repo_queue.run)
            task_status.started()

    def _wake_namesake(self, before: Resource | None, after: Resource | None) -> None:
        if resource := after or before:
            self._sandbox_queue.wake(key_of(resource))

    def _on_repo(self, before: Repo | None, after: Repo | None) -> None:
        repo = after or before
        assert repo is not None
        self._repo_queue.wake(key_of(repo))
        for key, sandbox in self._sandboxes.items.items():
            node = sandbox.status.node
            uses_it = any((key[0], mount.key) == key_of(repo) for mount in sandbox.spec.repos)
            if uses_it and not (before and after and before.status.on(node) == after.status.on(node)):
                self._sandbox_queue.wake(key)

    async def _reconcile_repo(self, key: Key) -> None:
        if repo := self._repos.items.get(key):
            conditions = status.dated([status.synced(repo)], repo.status, this_second())
            if conditions != repo.status.conditions:
                changes = {"status": {"conditions": [condition.wire() for condition in conditions]}}
                await self._kube.patch(REPO, *key, changes, subresource="status")

    async def _reconcile_sandbox(self, key: Key) -> float | None:
        sandbox = self._sandboxes.items.get(key)
        if sandbox is None:
            return None
        if sandbox.metadata.deletion_timestamp:
            await self._write(sandbox, sandbox.status.model_copy(update={"phase": Phase.TERMINATING}))
            return None
        left = _time_left(sandbox)
        if left is not None and left <= 0:
            await self._kube.delete(SANDBOX, *key, resourceVersion=sandbox.metadata.resource_version)
            return None
        if sandbox.status.pod_uid is None:
            await self._create_pod(key)
        elif sandbox.status.phase is not Phase.LOST:
            await self._follow_pod(sandbox)
        return left

    async def _create_pod(self, key: Key) -> None:
        found = await self._kube.get(SANDBOX, *key)
        if found is None or (sandbox := SandboxResource.model_validate(found)).status.pod_uid:
            return
        if excess := forbidden(sandbox.spec):
            await self._write(
                sandbox, status.refused(sandbox, f"no Sandbox may have {'; '.join(excess)}", this_second())
            )
            return
        try:
            pod = Pod.model_validate(
                await self._kube.get(POD, *key)
                or await self._kube.create(POD, key[0], pod_for(sandbox, self._repos_of(sandbox)))
            )
        except ApiError as error:
            if error.status in _POD_REFUSALS:
                await self._write(sandbox, status.refused(sandbox, error, this_second()))
            raise
        # A pod of another owner is an earlier Sandbox's, still dying. Its end wakes this key.
        if pod.owned_by(sandbox):
            changes = {"metadata": {"uid": sandbox.metadata.uid}, "status": {"podUID": pod.metadata.uid}}
            await self._kube.patch(SANDBOX, *key, changes, subresource="status")

    async def _follow_pod(self, sandbox: SandboxResource) -> None:
        key = key_of(sandbox)
        pod = self._pods.items.get(key)
        if pod is None or pod.metadata.uid != sandbox.status.pod_uid:
            found = await self._kube.get(POD, *key)
            pod = Pod.model_validate(found) if found else None
        verdict = status.judged(sandbox, pod, self._repos_of(sandbox), this_second())
        await self._write(sandbox, verdict)
        if pod is None or verdict.phase is Phase.LOST:
            return
        if key not in self._services.items:
            await self._kube.ensure(SERVICE, key[0], service_for(sandbox))
        if not asks(sandbox).items() <= pod.metadata.annotations.items():
            await self._kube.patch(POD, *key, {"metadata": {"annotations": asks(sandbox)}})

    def _repos_of(self, sandbox: SandboxResource) -> dict[str, Repo]:
        keys = ((sandbox.metadata.namespace, mount.key) for mount in sandbox.spec.repos)
        return {key[1]: self._repos.items[key] for key in keys if key in self._repos.items}

    async def _write(self, sandbox: SandboxResource, verdict: SandboxStatus) -> None:
        if verdict != sandbox.status:
            namespace, name = key_of(sandbox)
            version = {"resourceVersion": sandbox.metadata.resource_version}
            body = SANDBOX.new(name, metadata=version, status=verdict.wire())
            await self._kube.apply(SANDBOX, namespace, body, manager=names.BY_OPERATOR, subresource="status")


def _time_left(sandbox: SandboxResource) -> float | None:
    """Seconds until the Sandbox counts as abandoned."""
    if sandbox.spec.idle_timeout is None:
        return None
    created = sandbox.metadata.creation_timestamp
    renewed = max(created, sandbox.metadata.moment(names.KEEPALIVE) or created)
    return seconds(sandbox.spec.idle_timeout) - (datetime.now(UTC) - renewed).total_seconds()
