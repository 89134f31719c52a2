"""Why pods did not start: the cluster's own evidence, then a hint if the evidence has a known shape."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from jr2_trio.cluster.converge.nodes import ClusterNode
from jr2_trio.cluster.errors import ApiError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import EVENT, NODE
from jr2_trio.cluster.kube.views import ContainerStatus, Pod

_PODS, _EVENTS, _LOG_LINES = 3, 8, 20


async def diagnose(kube: Kube, namespace: str, name: str, pods: Sequence[Pod]) -> str:
    """`name` begins the name of the workload and of all that it made."""
    lines = [] if pods else ["it has no pod"]
    for pod in sorted(pods, key=lambda pod: pod.ready)[:_PODS]:
        lines.append(f"pod {pod.metadata.name}: {pod.status.phase}, on {pod.spec.node_name or 'no node'}")
        for container in pod.status.containers:
            lines += [f"  {line}" for line in await _container(kube, pod, container)]
    lines += await _events(kube, namespace, name)
    images = sorted({image for pod in pods for image in pod.images})
    platforms = sorted({ClusterNode(body).platform for body in await kube.items(NODE)})
    lines += [f"hint: {hint}" for hint in hints("\n".join(lines), images, platforms)]
    return "\n".join(f"  {line}" for line in lines)


async def _container(kube: Kube, pod: Pod, container: ContainerStatus) -> list[str]:
    wait, last = container.state.waiting, container.last_exit
    lines = [f"{container.name}: {wait.reason} {wait.message}".strip()] if wait else []
    if last:
        lines.append(f"{container.name}: last ended with {last.reason}, exit {last.exit_code}")
    log = ""
    with suppress(ApiError):  # a container that never started has no log
        query = {"container": container.name, "tailLines": str(_LOG_LINES)}
        log = await kube.logs(pod.metadata.namespace, pod.metadata.name, **query)
    return lines + [f"{container.name} | {line}" for line in (log or (last.message if last else "")).splitlines()]


async def _events(kube: Kube, namespace: str, name: str) -> list[str]:
    warnings = await kube.items(EVENT, namespace, fieldSelector="type=Warning")
    warnings.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
    lines = (
        f"event on {event['involvedObject']['kind']} {event['involvedObject']['name']}: {event.get('message')}"
        for event in warnings
        if name in event["involvedObject"].get("name", "")
        or event["involvedObject"].get("kind") == "PersistentVolumeClaim"
    )
    return list(dict.fromkeys(lines))[-_EVENTS:]


def hints(evidence: str, images: Sequence[str], platforms: Sequence[str]) -> Iterator[str]:
    refs = ", ".join(images)
    if "exec format error" in evidence:
        yield f"{refs} was not built for the nodes ({', '.join(platforms)}). Check Cluster(platforms=[...])."
    if "ErrImagePull" in evidence or "ImagePullBackOff" in evidence:
        yield (
            f"the nodes cannot pull {refs}. They must reach its registry by that name, and a private one needs "
            "imagePullSecrets on the pod's ServiceAccount. If the image is gone, `jr2 up --force` sends it again."
        )
    if "CrashLoopBackOff" in evidence:
        yield "the program keeps exiting; its log above says why."
    if "CreateContainerConfigError" in evidence:
        yield "the pod names a Secret, a ConfigMap or a key that does not exist; the message above says which."
    if "unbound immediate PersistentVolumeClaims" in evidence:
        yield "no volume was made for it. Give the cluster a default StorageClass, or set Cluster(storage_class=)."
    if "violates PodSecurity" in evidence:
        yield "Repo caches are hostPath volumes, which only the Pod Security level `privileged` admits."
