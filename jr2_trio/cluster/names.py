"""The names, labels and ports by which the parts of a deployment find each other."""

import hashlib
from collections.abc import Iterable

SYSTEM_NAMESPACE = "jr2-system"
OPERATOR = "jr2-controller-manager"

ORCHESTRATOR = "jr2-orchestrator"
INSTANCE_HARNESS = "jr2-instance-harness"
INSTANCE_EFFECTOR = "jr2-instance-effector"
CACHE_AGENT = "jr2-repo-cache"
INSTANCE_SECRET = "jr2-instance"
IMAGE_MAP = "jr2-images"
TRUST = "jr2-ca"
BLUEPRINT = "jr2-blueprint"

PRIORITY = {"control": "jr2-control", "sandbox": "jr2-sandbox"}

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

REVISION = "jr2.dev/revision"
IDENTITY = "jr2.dev/identity"
LAST_ATTACHED = "jr2.dev/last-attached"
KEEPALIVE = "jr2.dev/keepalive"
GIVEN_UP = "jr2.dev/lease-given-up"
"""Makes the Lease lapse at once. Each renewal removes it."""
UNLEASED = "jr2.dev/unleased-since"
SPARED = "jr2.dev/spared"
VISITED = "jr2.dev/visited"
"""When `jr2 ssh` was last in the Sandbox."""
ASKED = "jr2.dev/asked-"
"""With a Repo's key appended: when a fetch of it was last asked for."""
ASKED_FOR = ASKED + "for-"
"""With a Repo's key: the submodules and LFS files that its cache is asked for, as a `ContentsAsk`."""

WORK_VOLUME = "workspace"
"""The pod volume that mounts a Sandbox's claim."""
REPO_VOLUME = "repo-"
"""With a Repo's key appended: the pod volume that mounts its cache."""

STATE_FOLDER = "/var/lib/jr2/state"
"""In the Orchestrator's pod, on its volume."""


def cache_folder(namespace: str) -> str:
    """Where each node keeps one Instance's Repo caches."""
    return f"/var/lib/jr2/{namespace}/repos"


def held_secret(held: Iterable[str]) -> str:
    """The Secret of every Custodian that holds just these secrets."""
    return f"jr2-held-secrets-{_digest(*sorted(held))}"


def effect_secret(secrets: Iterable[str]) -> str:
    """The Secret of every Effector that holds just these secrets."""
    return f"jr2-effect-secrets-{_digest(*sorted(secrets))}"


def git_secret(match: str | None) -> str:
    """What clones the Repos of one entry of `git.credentials`, or those that match none."""
    return "jr2-git-ssh" if match is None else f"jr2-git-{_digest(match)}"


def push_secret(match: str) -> str:
    return f"jr2-git-push-{_digest(match)}"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8]
