"""Names that are the same after a restart."""

import hashlib
import re
from collections.abc import Sequence


def sandbox_name(run_id: str, path: Sequence[str]) -> str:
    """A DNS label that differs for each Workspace of a run."""
    readable = re.sub(r"[^a-z0-9]+", "-", "-".join(("ws", run_id[:8], *path)).lower())[:55].rstrip("-")
    return f"{readable}-{digest(run_id, *path)}"


def commands_key(sandbox: str) -> str:
    """The key of the duties that stop a Sandbox's Commands."""
    return f"command/{sandbox}"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:7]
