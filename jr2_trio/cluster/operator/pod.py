"""The one pod and the one Service of a Sandbox."""

from collections import Counter
from collections.abc import Mapping

from jr2_trio.cluster import names
from jr2_trio.cluster.containers import NO_EVICTION, hardened, health_probe, stated
from jr2_trio.cluster.kube.kinds import POD, SANDBOX, SERVICE, Object
from jr2_trio.cluster.resources import Repo, SandboxResource, SandboxResourceSpec

_HEAVIEST = 100


def pod_for(sandbox: SandboxResource, repos: Mapping[str, Repo]) -> Object:
    spec = sandbox.spec
    pod = {
        "restartPolicy": "Always",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "shareProcessNamespace": False,
        "terminationGracePeriodSeconds": 10,
        "initContainers": spec.init_containers,
        "containers": [harness_container(spec), *spec.sidecars],
        "volumes": [*spec.volumes, *_volumes(sandbox)],
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "priorityClassName": spec.priority_class_name,
        "securityContext": stated({"fsGroup": spec.fs_group}),
        "resources": spec.pod_resources,
        "affinity": _affinity(repos),
    }
    metadata = _metadata(sandbox) | {"annotations": NO_EVICTION | asks(sandbox)}
    return POD.new(sandbox.metadata.name, metadata=metadata, spec=stated(pod))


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
    volumes = [
        {
            "name": names.REPO_VOLUME + repo.key,
            "hostPath": {"path": f"{folder}/{repo.key}", "type": "DirectoryOrCreate"},
        }
        for repo in sandbox.spec.repos
    ]
    if sandbox.spec.shm_size:
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": sandbox.spec.shm_size}})
    return volumes


def _affinity(repos: Mapping[str, Repo]) -> Object | None:
    """Prefer the nodes that already hold the Repos. A node's hostname label need not be its name."""
    held = Counter(cache.node for repo in repos.values() for cache in repo.status.nodes if cache.present)
    preferences = [
        {
            "weight": min(count, _HEAVIEST),
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
        }
        for node, count in sorted(held.items())
    ]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}} if held else None
