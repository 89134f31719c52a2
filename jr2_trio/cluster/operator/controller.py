"""The operator's loop.

Mirrors may lag, so nothing irreversible is done on a mirror's word: before a pod is created or anything is declared
lost, the API server is asked. Every write to a Sandbox names the version that it was judged from, so a stale verdict is
refused, and judged again.

All of a Sandbox's pods have its name, so the API server admits the next only when the last has gone. A pod is stopped
only after the status has let go of it. The operator never deletes a Sandbox or a volume.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import trio

from jr2_trio.authoring.durations import seconds
from jr2_trio.cluster import names
from jr2_trio.cluster.errors import ApiError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import POD, REPO, SANDBOX, SERVICE, VOLUME_CLAIM
from jr2_trio.cluster.kube.mirror import Key, Mirror, key_of
from jr2_trio.cluster.kube.queue import WorkQueue
from jr2_trio.cluster.kube.views import Pod, Resource, VolumeClaim, this_second
from jr2_trio.cluster.operator import status
from jr2_trio.cluster.operator.admission import forbidden
from jr2_trio.cluster.operator.pod import asks, claim_for, claim_name, pod_for, service_for
from jr2_trio.cluster.resources import Phase, Repo, SandboxResource, SandboxStatus, Storage

log = logging.getLogger(__name__)

_REFUSALS = (400, 403, 422)
_PENDING_PAUSE = 10
"""Some verdicts on a Sandbox that is Pending change with time alone."""
_REST_GRACE = 300
"""An idle Harness ends at once, unless it has a home folder to save."""


class Operator:
    def __init__(self, kube: Kube) -> None:
        ours = f"{names.MANAGED_BY}={names.BY_OPERATOR}"
        self._kube = kube
        self._began = datetime.now(UTC)
        self._sandbox_queue = WorkQueue(self._reconcile_sandbox, workers=16)
        self._repo_queue = WorkQueue(self._reconcile_repo, workers=4)
        self._sandboxes = Mirror(kube, SANDBOX, SandboxResource, self._wake_namesake)
        self._pods = Mirror(kube, POD, Pod, self._wake_namesake, labelSelector=ours)
        self._services = Mirror(kube, SERVICE, Resource, self._wake_namesake, labelSelector=ours)
        self._claims = Mirror(kube, VOLUME_CLAIM, VolumeClaim, self._on_claim, labelSelector=ours)
        self._repos = Mirror(kube, REPO, Repo, self._on_repo)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        mirrors = (self._sandboxes, self._pods, self._services, self._claims, self._repos)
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

    def _on_claim(self, before: VolumeClaim | None, after: VolumeClaim | None) -> None:
        if claim := after or before:
            self._sandbox_queue.wake((claim.metadata.namespace, claim.metadata.labels.get(names.SANDBOX_LABEL, "")))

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
        if sandbox.status.phase is Phase.LOST:
            if sandbox.spec.storage is not None:
                await self._stop_pod(sandbox)
            return None
        left = None
        if sandbox.spec.storage is not None:
            if not await self._keep_volume(sandbox, sandbox.spec.storage):
                return None
            left = self._lease_left(sandbox)
            if sandbox.spec.resting or (left is not None and left <= 0):
                await self._write(sandbox, status.resting(sandbox, this_second()))
                await self._stop_pod(sandbox, grace=_REST_GRACE if sandbox.spec.resting else None)
                return None
        if sandbox.status.pod_uid is None:
            await self._create_pod(key)
        else:
            await self._follow_pod(sandbox)
        return min(left or _PENDING_PAUSE, _PENDING_PAUSE) if sandbox.status.phase is Phase.PENDING else left

    def _lease_left(self, sandbox: SandboxResource) -> float | None:
        """In seconds. After an outage of both, the Orchestrator has a whole term to renew the Lease of a live pod."""
        if sandbox.spec.idle_timeout is None:
            return None
        about = sandbox.metadata
        if names.GIVEN_UP in about.annotations:
            return 0
        moments = (about.creation_timestamp, about.moment(names.KEEPALIVE), sandbox.status.pod_uid and self._began)
        renewed = max(moment for moment in moments if isinstance(moment, datetime))
        return seconds(sandbox.spec.idle_timeout) - (datetime.now(UTC) - renewed).total_seconds()

    async def _keep_volume(self, sandbox: SandboxResource, storage: Storage) -> bool:
        """Whether the status names a volume that is still there. If not, the status is changed."""
        key = (sandbox.metadata.namespace, claim_name(sandbox))
        if sandbox.status.volume_uid is None:
            async with self._noting_refusal(sandbox):
                found = await self._kube.get(VOLUME_CLAIM, *key)
                found = found or await self._kube.create(VOLUME_CLAIM, key[0], claim_for(sandbox, storage))
            await self._write(sandbox, sandbox.status.model_copy(update={"volume_uid": found["metadata"]["uid"]}))
            return False
        if status.volume_loss(sandbox, self._claims.items.get(key), this_second()) is None:
            return True
        found = await self._kube.get(VOLUME_CLAIM, *key)
        if lost := status.volume_loss(sandbox, VolumeClaim.model_validate(found) if found else None, this_second()):
            await self._write(sandbox, lost)
        return lost is None

    async def _create_pod(self, key: Key) -> None:
        found = await self._kube.get(SANDBOX, *key)
        if found is None or (sandbox := SandboxResource.model_validate(found)).status.pod_uid:
            return
        if excess := forbidden(sandbox.spec):
            await self._write(
                sandbox, status.refused(sandbox, f"no Sandbox may have {'; '.join(excess)}", this_second())
            )
            return
        async with self._noting_refusal(sandbox):
            pod = Pod.model_validate(
                await self._kube.get(POD, *key)
                or await self._kube.create(POD, key[0], pod_for(sandbox, self._repos_of(sandbox)))
            )
        if not pod.owned_by(sandbox):
            return  # It is an earlier Sandbox's, still dying. Its end wakes this key.
        is_spent = pod.ended or pod.metadata.deletion_timestamp or not pod.mounts(names.WORK_VOLUME)
        if sandbox.spec.storage is not None and is_spent:
            await self._write(sandbox, status.awaiting_end(sandbox, pod, this_second()))
            if not pod.metadata.deletion_timestamp:
                await self._kube.delete(POD, *key, uid=pod.metadata.uid)
            return
        changes = {"metadata": {"uid": sandbox.metadata.uid}, "status": {"podUID": pod.metadata.uid}}
        await self._kube.patch(SANDBOX, *key, changes, subresource="status")

    async def _stop_pod(self, sandbox: SandboxResource, *, grace: int | None = None) -> None:
        pod = self._pods.items.get(key_of(sandbox))
        if pod is not None and pod.owned_by(sandbox) and not pod.metadata.deletion_timestamp:
            await self._kube.delete(POD, *key_of(pod), grace=grace, uid=pod.metadata.uid)

    @asynccontextmanager
    async def _noting_refusal(self, sandbox: SandboxResource) -> AsyncIterator[None]:
        try:
            yield
        except ApiError as error:
            if error.status in _REFUSALS:
                await self._write(sandbox, status.refused(sandbox, error, this_second()))
            raise

    async def _follow_pod(self, sandbox: SandboxResource) -> None:
        key = key_of(sandbox)
        pod = self._pods.items.get(key)
        if pod is None or pod.metadata.uid != sandbox.status.pod_uid:
            found = await self._kube.get(POD, *key)
            pod = Pod.model_validate(found) if found else None
        verdict = status.judged(sandbox, pod, self._repos_of(sandbox), this_second())
        await self._write(sandbox, verdict)
        if pod is None or verdict.pod_uid is None or verdict.phase is Phase.LOST:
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
            fields = {"/metadata/resourceVersion": sandbox.metadata.resource_version, "/status": verdict.wire()}
            await self._kube.replace(SANDBOX, *key_of(sandbox), fields, subresource="status")
            if verdict.phase is not sandbox.status.phase:
                ready = verdict.condition("Ready")
                log.info("%s/%s is %s: %s", *key_of(sandbox), verdict.phase, ready.message or ready.reason)
