"""The names, labels and ports by which the parts of a deployment find each other."""

SYSTEM_NAMESPACE = "jr2-system"
OPERATOR = "jr2-controller-manager"

ORCHESTRATOR = "jr2-orchestrator"
INSTANCE_HARNESS = "jr2-instance-harness"
INSTANCE_EFFECTOR = "jr2-instance-effector"
CACHE_AGENT = "jr2-repo-cache"
INSTANCE_SECRET = "jr2-instance"
IMAGE_MAP = "jr2-images"
TRUST = "jr2-ca"
TRUST_FILE = "/etc/jr2/ca/upstream.crt"
"""The system's roots and those of `Config.ca_bundle`; absent if that is not set."""

ORCHESTRATOR_PORT = 4000
HARNESS_PORT = 8080
EFFECTOR_PORT = 8082
HEALTH_PORT = 15021

INSTANCE_LABEL = "jr2.dev/instance"
VERSION_LABEL = "jr2.dev/version"
KIND_LABEL = "jr2.dev/kind"
RUN_LABEL = "jr2.dev/run"
WORKFLOW_LABEL = "jr2.dev/workflow"
BOUND_LABEL = "jr2.dev/bound"
SANDBOX_LABEL = "sandbox.jr2.dev/name"
APP_LABEL = "app.kubernetes.io/name"
MANAGED_BY = "app.kubernetes.io/managed-by"
BY_OPERATOR = "jr2-operator"
BY_UP = "jr2"

IDENTITY = "jr2.dev/identity"
LAST_ATTACHED = "jr2.dev/last-attached"
KEEPALIVE = "jr2.dev/keepalive"
ASKED = "jr2.dev/asked-"
"""With a Repo's key appended: when a fetch of it was last asked for."""

REPO_VOLUME = "repo-"
"""With a Repo's key appended: the pod volume that mounts its cache."""


def cache_folder(namespace: str) -> str:
    """Where each node keeps one Instance's Repo caches."""
    return f"/var/lib/jr2/{namespace}/repos"
