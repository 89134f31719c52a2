"""What all Instances on a cluster share: the operator, its definitions and the PriorityClasses."""

from collections.abc import Collection

from jr2_trio.cluster import names
from jr2_trio.cluster.containers import health_probe, kit_container, sized
from jr2_trio.cluster.converge.parts import READ, account, rule, sole_deployment
from jr2_trio.cluster.images.recipes import KIT_PYTHON
from jr2_trio.cluster.kube.kinds import GROUP, NAMESPACE, PRIORITY_CLASS, Object
from jr2_trio.cluster.operator.definitions import definitions

_RULES = (
    rule(GROUP, ["sandboxes"], READ),
    rule(GROUP, ["repos"], READ),
    rule(GROUP, ["sandboxes/status", "repos/status"], ["patch"]),
    rule("", ["pods"], [*READ, "create", "patch", "delete"]),
    rule("", ["services", "persistentvolumeclaims"], [*READ, "create"]),
)


def priority_classes(substituted: Collection[str] = ()) -> list[Object]:
    """jr2's classes, but for the groups that the Config gives classes of its own."""
    classes = {
        "control": PRIORITY_CLASS.new(
            names.PRIORITY["control"],
            value=100_000,
            description="jr2's Orchestrators, operator and cache agents.",
        ),
        "sandbox": PRIORITY_CLASS.new(
            names.PRIORITY["sandbox"],
            value=1000,
            preemptionPolicy="Never",
            description="The pods in which jr2's Agents run.",
        ),
    }
    return [body for group, body in classes.items() if group not in substituted]


def operator_objects(image: str, priority: str) -> list[Object]:
    container = kit_container(
        "operator",
        image,
        [KIT_PYTHON, "-m", "jr2_trio.cluster.controllers", "operator"],
        resources=sized("50m", "128Mi", "1Gi"),
        readinessProbe=health_probe(names.HEALTH_PORT, period=2),
        livenessProbe=health_probe(names.HEALTH_PORT, period=10),
    )
    pod = {"serviceAccountName": names.OPERATOR, "priorityClassName": priority, "containers": [container]}
    return [
        NAMESPACE.new(names.SYSTEM_NAMESPACE),
        *definitions(),
        *account(names.OPERATOR, names.SYSTEM_NAMESPACE, _RULES, everywhere=True),
        sole_deployment(names.OPERATOR, pod),
    ]
