"""What a Sandbox may ask of its pod. No I/O.

The namespace must admit privileged pods, for the Repo caches, and the operator may create any pod. So this is all
that stands between whoever can write a Sandbox and the node. It lists what is allowed, so that a field which a later
Kubernetes adds is refused until it has been thought about.
"""

from collections.abc import Iterator
from typing import TypeAlias

from jr2_trio.cluster import names
from jr2_trio.cluster.operator.pod import harness_container
from jr2_trio.cluster.resources import SandboxResourceSpec

_Shape: TypeAlias = "dict[str, _Shape] | list[_Shape] | str | None"
"""An object with at most these fields, a list of one shape, just this text, or anything."""


def _free(*fields: str) -> dict[str, _Shape]:
    return dict.fromkeys(fields)


# With `host`, the kubelet would make the request from the node, to any address.
_PROBE: _Shape = {
    **_free("exec", "initialDelaySeconds", "periodSeconds", "timeoutSeconds", "failureThreshold"),
    "httpGet": _free("path", "port", "scheme"),
    "tcpSocket": _free("port"),
}
_SECURITY: _Shape = {
    **_free("runAsUser", "runAsGroup", "runAsNonRoot", "readOnlyRootFilesystem", "allowPrivilegeEscalation"),
    "capabilities": _free("drop"),
    "seccompProfile": {"type": "RuntimeDefault"},
}
_CONTAINER: _Shape = {
    **_free("name", "image", "imagePullPolicy", "command", "args", "workingDir", "env", "envFrom"),
    **_free("restartPolicy", "terminationMessagePolicy"),
    **dict.fromkeys(("readinessProbe", "livenessProbe", "startupProbe"), _PROBE),
    "resources": _free("requests", "limits"),
    "ports": [_free("name", "containerPort", "protocol")],
    "volumeMounts": [_free("name", "mountPath", "subPath", "readOnly")],
    "securityContext": _SECURITY,
}
_VOLUME: _Shape = {
    **_free("name", "emptyDir", "secret", "configMap"),
    "projected": {"sources": [_free("secret", "configMap")]},
}


def forbidden(spec: SandboxResourceSpec) -> list[str]:
    """Each thing that this Sandbox asks for and may not have."""
    found = [path for volume in spec.volumes for path in _excess(volume, _VOLUME, f"volume {volume.get('name')}")]
    for container in (harness_container(spec), *spec.init_containers, *spec.sidecars):
        label = f"container {container.get('name')}"
        found += [*_excess(container, _CONTAINER, label)] or [
            f"{label}.volumeMounts: {mount['name']} without readOnly"
            for mount in container.get("volumeMounts", ())
            if str(mount.get("name")).startswith(names.REPO_VOLUME) and mount.get("readOnly") is not True
        ]
    if (spec.priority_class_name or "").startswith("system-"):
        found.append(f"priorityClassName {spec.priority_class_name}")
    return found


def _excess(value: object, shape: _Shape, path: str) -> Iterator[str]:
    if isinstance(shape, dict) and isinstance(value, dict):
        for field, inner in value.items():
            yield from _excess(inner, shape[field], f"{path}.{field}") if field in shape else [f"{path}.{field}"]
    elif isinstance(shape, list) and isinstance(value, list | tuple):
        for item in value:
            yield from _excess(item, shape[0], path)
    elif shape is not None and value != shape:
        yield path
