"""What jr2's own containers and pods have in common."""

from jr2_trio.cluster.kube.kinds import Object

NO_EVICTION = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
"""Annotations that keep autoscalers away from a pod whose state lives only in it."""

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
