"""The pieces that all of jr2's containers and pods are written with."""

from collections.abc import Sequence

from jr2_trio.cluster.kube.kinds import Object

NO_EVICTION = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
"""Annotations that keep autoscalers away from a pod that may be in the middle of work."""

KIT_USER = 1000


def hardened(**changes: object) -> Object:
    """A container's `securityContext`. It is not the pod's, since a User Container may be root."""
    return {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
        **changes,
    }


def health_probe(port: int, *, period: int = 1, failures: int = 30) -> Object:
    return {
        "httpGet": {"path": "/healthz", "port": port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def stated(fields: Object) -> Object:
    """Without the fields that are None or empty."""
    return {key: value for key, value in fields.items() if value not in (None, (), [], {})}


def sized(cpu: str, memory: str, limit: str | None = None) -> Object:
    """No cpu limit: throttling a control pod only delays everything else."""
    return {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": limit or memory}}


def kit_container(name: str, image: str, command: Sequence[str], **fields: object) -> Object:
    container = {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [*command],
        "securityContext": hardened(readOnlyRootFilesystem=True, runAsUser=KIT_USER),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return stated(container | fields)


def mount(volume: str, path: str, *, part: str | None = None, read_only: bool = False) -> Object:
    """`part` is a folder of the volume, to mount in place of the whole."""
    return stated({"name": volume, "mountPath": path, "subPath": part, "readOnly": read_only or None})


def empty_volume(name: str) -> Object:
    return {"name": name, "emptyDir": {}}


def secret_volume(name: str, secret: str, *keys: str) -> Object:
    """With `keys`, only those."""
    items = [{"key": key, "path": key} for key in keys]
    return {"name": name, "secret": stated({"secretName": secret, "items": items})}


def variables(**values: str) -> list[Object]:
    # Kubernetes would expand `$(NAME)`, and read `$$` as `$`.
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in values.items()]
