"""The pod, the volume claim and the Service of a Sandbox."""

from collections import Counter
from collections.abc import Mapping

from jr2_trio.cluster import names
from jr2_trio.cluster.containers import NO_EVICTION, hardened, health_probe, stated
from jr2_trio.cluster.kube.kinds import POD, SANDBOX, SERVICE, VOLUME_CLAIM, Object
from jr2_trio.cluster.operator.fence import fence_container
from jr2_trio.cluster.resources import Repo, SandboxResource, SandboxResourceSpec, Storage

_HEAVIEST = 100


def pod_for(sandbox: SandboxResource, repos: Mapping[str, Repo]) -> Object:
    spec = sandbox.spec
    fence = [fence_container(spec.fence.image, spec.resources)] if spec.fence else []
    pod = {
        "restartPolicy": "Always",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "shareProcessNamespace": False,
        "terminationGracePeriodSeconds": 10,
        "initContainers": [*fence, *spec.init_containers],
        "containers": [harness_container(spec), *spec.sidecars],
        "volumes": [*spec.volumes, *_volumes(sandbox)],
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "priorityClassName": spec.priority_class_name,
        "runtimeClassName": spec.runtime_class_name,
        "securityContext": stated({"fsGroup": spec.fs_group, "fsGroupChangePolicy": "OnRootMismatch"}),
        "resources": spec.pod_resources,
        "affinity": _affinity(repos, sandbox.status.node),
    }
    metadata = _metadata(sandbox) | {"annotations": NO_EVICTION | asks(sandbox)}
    return POD.new(sandbox.metadata.name, metadata=metadata, spec=stated(pod))


def claim_name(sandbox: SandboxResource) -> str:
    """It has the uid in it, since the claim of an earlier Sandbox of this name may linger."""
    return f"{sandbox.metadata.name}-{sandbox.metadata.uid[:8]}"


def claim_for(sandbox: SandboxResource, storage: Storage) -> Object:
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": storage.size}},
        "storageClassName": storage.class_name,
    }
    return VOLUME_CLAIM.new(claim_name(sandbox), metadata=_metadata(sandbox), spec=stated(spec))


def claim_volume(sandbox: SandboxResource) -> Object:
    return {"name": names.WORK_VOLUME, "persistentVolumeClaim": {"claimName": claim_name(sandbox)}}


def service_for(sandbox: SandboxResource) -> Object:
    ports = {"harness": sandbox.spec.port}
    if any(sidecar.get("name") == "effector" for sidecar in sandbox.spec.sidecars):
        ports["effector"] = names.EFFECTOR_PORT
    spec = {
        "selector": {names.SANDBOX_LABEL: sandbox.metadata.name},
        "ports": [{"name": name, "port": port} for name, port in ports.items()],
        # The route is then in place when the pod turns Ready, and stays while one container restarts.
        "publishNotReadyAddresses": True,
    }
    return SERVICE.new(sandbox.metadata.name, metadata=_metadata(sandbox), spec=spec)


def asks(sandbox: SandboxResource) -> dict[str, str]:
    """The annotations that the pod carries to its node's cache agent."""
    return {key: value for key, value in sandbox.metadata.annotations.items() if key.startswith(names.ASKED)}


def _metadata(sandbox: SandboxResource) -> Object:
    [owner] = sandbox.as_owner(SANDBOX)
    return {
        "labels": {names.SANDBOX_LABEL: sandbox.metadata.name, names.MANAGED_BY: names.BY_OPERATOR},
        "ownerReferences": [owner | {"controller": True}],
    }


def harness_container(spec: SandboxResourceSpec) -> Object:
    mounts = [*spec.volume_mounts, *repo_mounts([repo.key for repo in spec.repos])]
    if spec.shm_size:
        mounts.append({"name": "shm", "mountPath": "/dev/shm"})
    container = {
        "name": "harness",
        "image": spec.image,
        "imagePullPolicy": "IfNotPresent",
        "command": spec.command,
        "args": spec.args,
        "env": spec.env,
        "envFrom": spec.env_from,
        "ports": [{"name": "harness", "containerPort": spec.port}],
        "volumeMounts": mounts,
        "resources": spec.resources,
        "securityContext": hardened() if spec.security_context is None else spec.security_context,
        "readinessProbe": spec.readiness_probe or health_probe(spec.port),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return stated(container)


def repo_mounts(keys: list[str]) -> list[Object]:
    return [{"name": names.REPO_VOLUME + key, "mountPath": f"/repos/{key}", "readOnly": True} for key in keys]


def _volumes(sandbox: SandboxResource) -> list[Object]:
    folder = names.cache_folder(sandbox.metadata.namespace)
    volumes: list[Object] = [
        {
            "name": names.REPO_VOLUME + repo.key,
            "hostPath": {"path": f"{folder}/{repo.key}", "type": "DirectoryOrCreate"},
        }
        for repo in sandbox.spec.repos
    ]
    if sandbox.spec.storage:
        volumes.append(claim_volume(sandbox))
    if sandbox.spec.shm_size:
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": sandbox.spec.shm_size}})
    return volumes


def _affinity(repos: Mapping[str, Repo], last_node: str | None) -> Object | None:
    """Prefer the node of the last pod, then those that hold the Repos. A node's hostname label need not be its name."""
    held = Counter(cache.node for repo in repos.values() for cache in repo.status.nodes if cache.present)
    if last_node:
        held[last_node] = _HEAVIEST
    preferences = [
        {
            "weight": min(count, _HEAVIEST),
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
        }
        for node, count in sorted(held.items())
    ]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}} if held else None
