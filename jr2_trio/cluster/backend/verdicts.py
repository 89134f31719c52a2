"""What a Sandbox's status means to the Workspace that waits on it. No I/O."""

from datetime import datetime

from jr2_trio.cluster.resources import Phase, ProgramStatus, SandboxResource, SandboxStatus
from jr2_trio.sandbox.port import Loss, SandboxError, SandboxGone, Wait
from jr2_trio.wire.repos import FetchAnswer, Fetched, Stale

_HARNESS_RESTARTS = 2
_USER_FIX = "Give the image a numeric USER that is not root, such as `USER 1000`."


def loss_of(sandbox: SandboxResource | None) -> Loss | None:
    if sandbox is None or sandbox.metadata.deletion_timestamp:
        return Loss("Deleted", "its Sandbox was deleted")
    if sandbox.status.phase is Phase.LOST:
        lost = sandbox.status.condition("Lost")
        return Loss(lost.reason, lost.message)
    return None


def alive(name: str, sandbox: SandboxResource | None) -> SandboxResource:
    if loss := loss_of(sandbox):
        raise SandboxGone(f"the Sandbox {name} was lost ({loss.reason}): {loss.message}")
    assert sandbox is not None
    return sandbox


def wait_of(status: SandboxStatus) -> Wait | None:
    scheduled = status.condition("Scheduled")
    if scheduled.status != "False":
        return None
    return Wait("quota" if scheduled.reason == "QuotaExceeded" else "node", scheduled.message)


def check_admitted(status: SandboxStatus) -> None:
    """Raises `SandboxError` if the pod or the volume was refused for any cause but quota."""
    if (scheduled := status.condition("Scheduled")).reason == "PodRefused":
        raise SandboxError(f"the cluster refuses the Sandbox's pod or volume: {scheduled.message}")


def start_failure(status: SandboxStatus) -> str | None:
    """Why a pod that is not Ready never will be."""
    ready = status.condition("Ready")
    if ready.reason == "RepoCloneFailed":
        return ready.message
    for wait in status.waiting:
        if wait.reason == "CreateContainerConfigError" and "runAsNonRoot" in wait.message:
            return f"{wait.message}. {_USER_FIX}"
        if wait.reason in ("InitFailed", "InvalidImageName", "ErrImageNeverPull"):
            return f"{wait.container}: {wait.message.strip()}"
    if status.harness and status.harness.restart_count >= _HARNESS_RESTARTS:
        return f"the Harness keeps ending{_last_words(status.harness)}"
    if status.effector and status.effector.last_terminated:
        return f"the Effector ended{_last_words(status.effector)}"
    return None


def holdup(status: SandboxStatus) -> str:
    """What a pod that is not Ready waits for."""
    ready = status.condition("Ready")
    waits = [f"{wait.container}: {wait.reason} {wait.message}".strip() for wait in status.waiting]
    return "; ".join(waits) or f"{ready.reason} {ready.message}".strip()


def fetch_answer(status: SandboxStatus, key: str, asked: datetime) -> FetchAnswer | None:
    """None until a fetch that began at or after `asked` has ended."""
    for repo in status.repos:
        if repo.key == key and repo.fetched and repo.fetched >= asked:
            return Fetched(fetched=repo.fetched)
        if repo.key == key and repo.error and repo.attempted and repo.attempted >= asked:
            return stale(status, key, repo.error)
    return None


def stale(status: SandboxStatus, key: str, why: str) -> Stale:
    return Stale(stale=why, as_of=next((repo.fetched for repo in status.repos if repo.key == key), None))


def _last_words(program: ProgramStatus) -> str:
    last = program.last_terminated
    return f" ({last.reason}, exit {last.exit_code}): {last.message.strip()}" if last else ""
