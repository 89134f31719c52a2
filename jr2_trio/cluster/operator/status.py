"""What a Sandbox's status should say, given its pod and its Repos. No I/O.

A Sandbox with a volume has one pod after another, and `podUID` is empty between them. It is `Lost` only with its
volume. One without is `Lost` with its pod, because a new pod would have an empty /work and hide the loss.

`Lost` is final. Two more verdicts hold for as long as the pod does: that it has `Started`, and that its Repos are
usable, so that a later failure to fetch does not make the Sandbox unready.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from jr2_trio.cluster import names
from jr2_trio.cluster.errors import ApiError
from jr2_trio.cluster.kube.views import Condition, Conditions, Pod, VolumeClaim
from jr2_trio.cluster.resources import (
    NameRef,
    NodeCache,
    Phase,
    ProgramStatus,
    Repo,
    RepoFreshness,
    SandboxResource,
    SandboxStatus,
    Waiting,
)

_NODE_LOSS = ("DeletionByTaintManager", "DeletionByPodGC")
_USUAL_DELAY = timedelta(seconds=30)
"""For a new volume to be bound, or an old pod to go. Anything longer is a wait that the run should show."""


def _true(type: str, reason: str, message: str = "") -> Condition:
    return Condition(type=type, status="True", reason=reason, message=message)


def _false(type: str, reason: str, message: str = "") -> Condition:
    return Condition(type=type, status="False", reason=reason, message=message)


def dated(conditions: Iterable[Condition], before: Conditions, now: datetime) -> tuple[Condition, ...]:
    """Each condition with the time at which its status last changed."""

    def since(condition: Condition) -> datetime:
        old = before.condition(condition.type)
        return (old.status == condition.status and old.last_transition_time) or now

    return tuple(each.model_copy(update={"last_transition_time": since(each)}) for each in conditions)


def refused(sandbox: SandboxResource, why: ApiError | str, now: datetime) -> SandboxStatus:
    """The API server would not create the pod, or the operator would not ask it to."""
    message = why if isinstance(why, str) else why.reason
    reason = "QuotaExceeded" if isinstance(why, ApiError) and why.is_over_quota else "PodRefused"
    return _podless(sandbox, Phase.PENDING, now, _false("Scheduled", reason, message), _false("Ready", reason, message))


def resting(sandbox: SandboxResource, now: datetime) -> SandboxStatus:
    why = ("Idle", "nothing is using it") if sandbox.spec.resting else ("LeaseLapsed", "its Lease was not renewed")
    return _podless(sandbox, Phase.RESTING, now, _false("Ready", *why))


def awaiting_end(sandbox: SandboxResource, old: Pod, now: datetime) -> SandboxStatus:
    """The next pod starts only once the last is known to have ended."""
    message = f"its last pod, on node {old.spec.node_name}, has not ended"
    conditions = [_false("Ready", "PodEnding", message)]
    if old.metadata.deletion_timestamp and now > old.metadata.deletion_timestamp + _USUAL_DELAY:
        conditions.append(_false("Scheduled", "PodEnding", f"{message}. If that node is gone for good, delete it."))
    return _podless(sandbox, Phase.PENDING, now, *conditions)


def _podless(sandbox: SandboxResource, phase: Phase, now: datetime, *conditions: Condition) -> SandboxStatus:
    before = sandbox.status
    return SandboxStatus(
        phase=phase, volume_uid=before.volume_uid, node=before.node, conditions=dated(conditions, before, now)
    )


def volume_loss(sandbox: SandboxResource, claim: VolumeClaim | None, now: datetime) -> SandboxStatus | None:
    """The status of a Sandbox whose volume is gone; `claim` is whichever now has that name."""
    if claim is None or claim.metadata.uid != sandbox.status.volume_uid or claim.metadata.deletion_timestamp:
        return _lost(sandbox.status, "VolumeDeleted", "its volume's claim was deleted", now)
    if claim.status.phase == "Lost":
        return _lost(sandbox.status, "VolumeLost", "the volume behind its claim is gone", now)
    return None


def judged(sandbox: SandboxResource, pod: Pod | None, repos: Mapping[str, Repo], now: datetime) -> SandboxStatus:
    """The status of a Sandbox whose pod has been created; `pod` is whichever now has its name."""
    before = sandbox.status
    if before.phase is Phase.LOST:
        return before
    if pod is None or pod.metadata.uid != before.pod_uid:
        return _after_pod(sandbox, "PodDeleted", "its pod was deleted", now)
    if sandbox.spec.storage is not None and not pod.mounts(names.WORK_VOLUME):
        return _after_pod(sandbox, "PodOutdated", "its files were moved onto a volume", now)
    if end := _end(pod):
        return _after_pod(sandbox, *end, now)

    name, node = sandbox.metadata.name, pod.spec.node_name
    scheduled = _scheduled(pod, now)
    fresh = before.condition("ReposFresh")
    if fresh.status == "Unknown":
        fresh = _repo_check(sandbox, repos, pod)
    ready = _ready(pod, scheduled, fresh)
    conditions = [scheduled, ready] if fresh.status == "Unknown" else [scheduled, ready, fresh]
    if ready.holds or before.has_started:
        conditions.append(_true("Started", "PodReady"))
    return SandboxStatus(
        phase=Phase.READY if ready.holds else Phase.PENDING,
        endpoint=f"http://{name}.{sandbox.metadata.namespace}.svc:{sandbox.spec.port}",
        pod_ref=NameRef(name=name),
        service_ref=NameRef(name=name),
        pod_uid=before.pod_uid,
        volume_uid=before.volume_uid,
        node=node or before.node,
        harness=_program(pod, "harness"),
        effector=_program(pod, "effector"),
        waiting=tuple(_waiting(pod)),
        repos=tuple(_freshness(sandbox, mount.key, repos.get(mount.key), node) for mount in sandbox.spec.repos),
        conditions=dated(conditions, before, now),
    )


def _after_pod(sandbox: SandboxResource, reason: str, message: str, now: datetime) -> SandboxStatus:
    if sandbox.spec.storage is None:
        return _lost(sandbox.status, reason, message, now)
    return _podless(sandbox, Phase.PENDING, now, _false("Ready", reason, message))


def _end(pod: Pod) -> tuple[str, str] | None:
    if pod.metadata.deletion_timestamp:
        disruption = pod.status.condition("DisruptionTarget")
        reason = "NodeLost" if disruption.reason in _NODE_LOSS else "PodDeleted"
        return reason, disruption.message or "its pod was deleted"
    if pod.ended:
        return pod.status.reason or f"Pod{pod.status.phase}", pod.status.message or "its pod has ended"
    return None


def _lost(before: SandboxStatus, reason: str, message: str, now: datetime) -> SandboxStatus:
    kept = [condition for condition in before.conditions if condition.type != "Ready"]
    conditions = dated([*kept, _false("Ready", reason, message), _true("Lost", reason, message)], before, now)
    return before.model_copy(update={"phase": Phase.LOST, "conditions": conditions})


def _scheduled(pod: Pod, now: datetime) -> Condition:
    verdict = pod.status.condition("PodScheduled")
    if pod.spec.node_name:
        return _true("Scheduled", "Scheduled")
    is_binding = "unbound immediate" in verdict.message and now < pod.metadata.creation_timestamp + _USUAL_DELAY
    if verdict.status == "False" and not is_binding:
        return _false("Scheduled", "Unschedulable", verdict.message)
    return Condition(type="Scheduled", status="Unknown", reason="SchedulingPending")


def _ready(pod: Pod, scheduled: Condition, fresh: Condition) -> Condition:
    if not scheduled.holds:
        return _false("Ready", scheduled.reason, scheduled.message)
    if not pod.ready and fresh.reason != "RepoCloneFailed":
        return _false("Ready", "PodNotReady", pod.status.condition("Ready").message)
    if fresh.status == "Unknown":
        return _false("Ready", fresh.reason, fresh.message)
    return _true("Ready", "PodReady")


def _repo_check(sandbox: SandboxResource, repos: Mapping[str, Repo], pod: Pod) -> Condition:
    """Unknown, with the reason, until every Repo is on the node and has been fetched, or has failed to be."""
    waits: dict[str, str] = {}
    stale, node = [], pod.spec.node_name
    for mount in sandbox.spec.repos:
        repo = repos.get(mount.key)
        cache = repo.status.on(node) if repo else None
        tried = cache is not None and _tried_since(cache, pod.metadata.creation_timestamp)
        if repo is None:
            waits["RepoMissing"] = f"there is no Repo {mount.key}"
        elif cache and tried and cache.attempted == "Clone" and cache.last_error:
            waits["RepoCloneFailed"] = f"cannot clone {mount.url}: {cache.last_error}"
        elif not (cache and tried and cache.present):
            waits["RepoPending"] = f"{mount.url} is being fetched to node {node}"
        elif cache.last_error:
            stale.append(f"{mount.url}: {cache.last_error}")
    for reason in ("RepoCloneFailed", "RepoMissing", "RepoPending"):
        if reason in waits:
            return Condition(type="ReposFresh", status="Unknown", reason=reason, message=waits[reason])
    return _false("ReposFresh", "FetchFailed", "; ".join(stale)) if stale else _true("ReposFresh", "Fetched")


def _tried_since(cache: NodeCache, moment: datetime) -> bool:
    return cache.last_attempt is not None and cache.last_attempt >= moment


def _freshness(sandbox: SandboxResource, key: str, repo: Repo | None, node: str | None) -> RepoFreshness:
    created = sandbox.metadata.creation_timestamp
    asked = max(created, sandbox.metadata.moment(names.ASKED + key) or created)
    cache = repo.status.on(node) if repo else None
    if cache is None:
        return RepoFreshness(key=key, asked=asked)
    error = cache.last_error if _tried_since(cache, asked) else None
    return RepoFreshness(key=key, asked=asked, fetched=cache.last_fetched, attempted=cache.last_attempt, error=error)


def _program(pod: Pod, name: str) -> ProgramStatus | None:
    for container in pod.status.container_statuses:
        if container.name == name:
            return ProgramStatus(restart_count=container.restart_count, last_terminated=container.last_exit)
    return None


def _waiting(pod: Pod) -> Iterator[Waiting]:
    for container in pod.status.containers:
        last, wait = container.last_exit, container.state.waiting
        if container in pod.status.init_container_statuses and last and last.exit_code:
            message = last.message or f"{last.reason}, exit {last.exit_code}"
            yield Waiting(container=container.name, reason="InitFailed", message=message)
        elif wait:
            yield Waiting(container=container.name, reason=wait.reason, message=wait.message)


def synced(repo: Repo) -> Condition:
    """What all nodes say of a Repo."""
    if not repo.status.nodes:
        return Condition(type="Synced", status="Unknown", reason="NoReports")
    for cache in repo.status.nodes:
        if not cache.synced:
            return _false("Synced", "SyncFailed", f"{cache.node}: {cache.last_error}")
    return _true("Synced", "Synced")
