"""Waiting for a workload to run its current template, and saying why if it does not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import trio

from jr2_trio.cluster import names
from jr2_trio.cluster.converge.diagnosis import diagnose
from jr2_trio.cluster.deployed import pods_of
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import DAEMON_SET, Object, known_kind
from jr2_trio.cluster.kube.views import Pod

_POLL = 0.5
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_PULL_PATIENCE = 30
_CRASHES = 2


@dataclass(slots=True)
class RolloutWatch:
    """Follows some pods, says what they wait for, and knows when waiting is of no use."""

    what: str
    say: Callable[[str], None]
    _said: str = ""
    _pull_failed_at: float | None = None

    def is_hopeless(self, pods: Sequence[Pod]) -> bool:
        containers = [container for pod in pods for container in pod.status.containers]
        reasons = {container.state.waiting.reason for container in containers if container.state.waiting}
        if "ImagePullBackOff" in reasons and self._pull_failed_at is None:
            self._pull_failed_at = trio.current_time()
        self._tell(pods, reasons)
        pulls_fail = (
            "ImagePullBackOff" in reasons
            and self._pull_failed_at is not None
            and trio.current_time() - self._pull_failed_at > _PULL_PATIENCE
        )
        crashes = "CrashLoopBackOff" in reasons and any(each.restart_count >= _CRASHES for each in containers)
        return pulls_fail or crashes or not reasons.isdisjoint(_HOPELESS)

    def _tell(self, pods: Sequence[Pod], reasons: set[str]) -> None:
        verdicts = (pod.status.condition("PodScheduled") for pod in pods)
        unplaced = {verdict.message for verdict in verdicts if verdict.status == "False"}
        state = ", ".join(sorted(unplaced | reasons))
        if state and state != self._said:
            self._said = state
            self.say(f"waiting for {self.what}: {state}")


async def wait_rolled_out(kube: Kube, body: Object, limit: float, say: Callable[[str], None]) -> None:
    """`body` is the workload as it was applied."""
    kind, namespace, name = known_kind(body), body["metadata"]["namespace"], body["metadata"]["name"]
    template = body["spec"]["template"]
    revision = template["metadata"]["annotations"][names.REVISION]
    progress, pods = RolloutWatch(name, say), []
    outcome = f"is not ready after {limit:g} s"
    with trio.move_on_after(limit):
        while True:
            live = await kube.get(kind, namespace, name)
            if live is None:
                raise ClusterError(f"{kind.name} {name} was deleted while it rolled out. Run `jr2 up` again.")
            pods = await pods_of(kube, namespace, name)
            current = [pod for pod in pods if pod.metadata.annotations.get(names.REVISION) == revision]
            if is_rolled_out(live, current):
                return _verify_images(name, template, current)
            if progress.is_hopeless(current):
                outcome = "cannot start"
                break
            await trio.sleep(_POLL)
    raise ClusterError(f"{kind.name} {name} {outcome}.\n{await diagnose(kube, namespace, name, pods)}")


def is_rolled_out(live: Object, current: Sequence[Pod]) -> bool:
    """Other pods do not count: one on a node that is down, or has since been tainted, may stay for good."""
    status = live.get("status", {})
    ready, wanted = sum(pod.ready for pod in current), 1
    if live["kind"] == DAEMON_SET.name:
        wanted = status.get("desiredNumberScheduled", 0)
        ready = min(ready, status.get("numberReady", 0), status.get("updatedNumberScheduled", 0))
    return bool(status.get("observedGeneration", 0) >= live["metadata"]["generation"] and ready >= wanted)


def _verify_images(name: str, template: Object, pods: Sequence[Pod]) -> None:
    """A webhook may move an image to a mirror, but the last part of its ref says what is in it."""
    for container in template["spec"]["containers"]:
        for pod in pods:
            if not any(image.endswith(container["image"].rpartition("/")[2]) for image in pod.images):
                raise ClusterError(
                    f"{name} should run {container['image']}, but pod {pod.metadata.name} runs "
                    f"{', '.join(sorted(pod.images))}. Look for an admission webhook that rewrites images."
                )
