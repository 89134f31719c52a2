"""The pieces that the manifests of jr2's own workloads share."""

from collections.abc import Sequence

from jr2_trio.cluster import names
from jr2_trio.cluster.containers import KIT_USER, stated
from jr2_trio.cluster.kube.kinds import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    DEPLOYMENT,
    ROLE,
    ROLE_BINDING,
    SERVICE,
    SERVICE_ACCOUNT,
    Kind,
    Object,
)

READ = ("get", "list", "watch")


def rule(group: str, resources: Sequence[str], verbs: Sequence[str], *only: str) -> Object:
    return stated({"apiGroups": [group], "resources": [*resources], "verbs": [*verbs], "resourceNames": [*only]})


def account(name: str, namespace: str, rules: Sequence[Object], *, everywhere: bool = False) -> list[Object]:
    """A ServiceAccount that may do just what `rules` say."""
    role, binding = (CLUSTER_ROLE, CLUSTER_ROLE_BINDING) if everywhere else (ROLE, ROLE_BINDING)
    return [
        SERVICE_ACCOUNT.new(name),
        role.new(name, rules=[*rules]),
        binding.new(
            name,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": role.name, "name": name},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        ),
    ]


def workload(kind: Kind, name: str, pod: Object, *, annotations: Object | None = None, **spec: object) -> Object:
    labels = {names.APP_LABEL: name}
    defaults = {
        "enableServiceLinks": False,
        "automountServiceAccountToken": "serviceAccountName" in pod,
        "securityContext": {"fsGroup": KIT_USER, "fsGroupChangePolicy": "OnRootMismatch"},
    }
    template = {"metadata": stated({"labels": labels, "annotations": annotations}), "spec": stated(defaults | pod)}
    return kind.new(name, spec={"selector": {"matchLabels": labels}, "template": template, **spec})


def sole_deployment(name: str, pod: Object) -> Object:
    """One pod, whose successor starts only once it has gone.

    `Recreate` sees to that in a rollout. But a pod that is deleted is replaced at once, and on a full node the
    newcomer would preempt a Sandbox for the room that the old one is about to give up.
    """
    apart = {"labelSelector": {"matchLabels": {names.APP_LABEL: name}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    return workload(DEPLOYMENT, name, pod | {"affinity": affinity}, replicas=1, strategy={"type": "Recreate"})


def service(name: str, port: int) -> Object:
    return SERVICE.new(name, spec={"selector": {names.APP_LABEL: name}, "ports": [{"name": "http", "port": port}]})
