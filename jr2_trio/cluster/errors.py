"""What can go wrong with a cluster.

ClusterError
├── ClusterUnreachable   no answer, or no usable kubeconfig
│   └── OrchestratorAway the Instance is there, and its Orchestrator's pod is not ready
├── NotDeployed          the cluster answered, and this Instance is not on it
└── ApiError             the API server refused one request
"""

from jr2_trio.wire.errors import Jr2Error


class ClusterError(Jr2Error):
    """The cluster cannot do what was asked."""


class ClusterUnreachable(ClusterError):
    """The API server gave no answer."""


class OrchestratorAway(ClusterUnreachable):
    """The Instance is deployed, and no pod of its Orchestrator is ready."""


class NotDeployed(ClusterError):
    """The cluster holds no such Instance."""


class ApiError(ClusterError):
    """The API server refused a request. `reason` is its own sentence."""

    def __init__(self, status: int, reason: str, request: str) -> None:
        super().__init__(f"Kubernetes refused to {request} ({status}): {reason}")
        self.status = status
        self.reason = reason

    @property
    def is_over_quota(self) -> bool:
        # The second is said for a moment after a quota is made, until its use has been counted.
        return self.status == 403 and ("exceeded quota" in self.reason or "status unknown for quota" in self.reason)

    @property
    def already_exists(self) -> bool:
        return self.status == 409 and "already exists" in self.reason
