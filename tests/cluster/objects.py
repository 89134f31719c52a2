"""Resources for tests that need no cluster."""

from datetime import UTC, datetime, timedelta

from jr2_trio.cluster.kube.views import Pod
from jr2_trio.cluster.resources import Repo, SandboxResource

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def about(name, **more):
    return {
        "name": name,
        "namespace": "app",
        "uid": f"uid-{name}",
        "resourceVersion": "1",
        "creationTimestamp": START,
    } | more


def sandbox(status=None, spec=None, **metadata):
    spec = {"image": "image", "repos": [{"key": "code", "url": "https://host/code"}], **(spec or {})}
    return SandboxResource.model_validate(
        {"metadata": about("ws", **metadata), "spec": spec, "status": status or {"podUID": "uid-pod"}}
    )


def pod(status=None, node="n1", **metadata):
    status = {"conditions": [{"type": "Ready", "status": "True"}]} if status is None else status
    spec = {"nodeName": node, "volumes": [{"name": "workspace"}]}
    return Pod.model_validate({"metadata": about("pod", **metadata), "spec": spec, "status": status})


def repo(*nodes):
    body = {"metadata": about("code"), "spec": {"url": "https://host/code"}, "status": {"nodes": nodes}}
    return Repo.model_validate(body)


def cache(attempted, second, *, error=None, present=True, node="n1"):
    report = {"node": node, "present": present, "synced": not error, "attempted": attempted, "observedGeneration": 1}
    return report | {"lastAttempt": at(second), "lastError": error, "lastFetched": None if error else at(second)}
