"""Which nodes can take which pods. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jr2_trio.authoring.config import Sandbox
from jr2_trio.authoring.sizes import stated_size
from jr2_trio.cluster.kube.kinds import Object
from jr2_trio.sandbox.port import Size


@dataclass(frozen=True, slots=True)
class ClusterNode:
    body: Object

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def platform(self) -> str:
        about = self.body["status"]["nodeInfo"]
        return f"{about['operatingSystem']}/{about['architecture']}"

    def objection(self, selector: Mapping[str, str], tolerations: Sequence[Mapping[str, object]]) -> str | None:
        """Why a pod with these would not be put here."""
        if self.body["spec"].get("unschedulable"):
            return "it is cordoned"
        for key, value in selector.items():
            if self.body["metadata"].get("labels", {}).get(key) != value:
                return f"it lacks the label {key}={value}"
        for taint in self.body["spec"].get("taints", ()):
            if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(one, taint) for one in tolerations):
                return f"its taint {taint['key']}:{taint['effect']} is not tolerated"
        return None

    def shortfall(self, size: Size) -> str | None:
        room = self.body["status"]["allocatable"]
        has = stated_size({"limits": {"memory": room["memory"], "cpu": room["cpu"]}})
        memory, cpu = has.memory or 0, has.cpu or 0
        return f"it has {memory >> 20}Mi and {cpu:g} cpu" if memory < size.memory or cpu < size.cpu else None


def _tolerates(toleration: Mapping[str, object], taint: Object) -> bool:
    return (
        toleration.get("key") in (None, "", taint["key"])
        and toleration.get("effect") in (None, "", taint["effect"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def platforms_of(nodes: Sequence[ClusterNode], sandbox: Sandbox) -> set[str]:
    """Those of the nodes that take ordinary pods or Sandboxes."""
    return {
        node.platform
        for node in nodes
        if not (node.objection({}, ()) and node.objection(sandbox.node_selector, sandbox.tolerations))
    }


def placement_warnings(nodes: Sequence[ClusterNode], sandbox: Sandbox, sizes: Mapping[str, Size]) -> Iterator[str]:
    """For each Workspace, by its label, that no node could take. An autoscaler may yet add one."""
    for label, size in sizes.items():
        reasons = {
            node.name: node.objection(sandbox.node_selector, sandbox.tolerations) or node.shortfall(size)
            for node in nodes
        }
        if all(reasons.values()):
            yield (
                f"no node can take a Sandbox of {label} ({size.memory >> 20}Mi, {size.cpu:g} cpu), so its runs "
                "will wait for one." + "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
            )
