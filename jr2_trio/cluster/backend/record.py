"""What the Orchestrator keeps on a Sandbox resource, so that it needs no record of its own."""

import re

from jr2_trio.cluster import names
from jr2_trio.cluster.kube.kinds import Object
from jr2_trio.cluster.kube.views import stamp, this_second
from jr2_trio.cluster.resources import SandboxResource
from jr2_trio.sandbox.port import Attached, SandboxError, SandboxInfo, SandboxSpec

SPEC = "jr2.dev/workspace-spec"
ATTACHED = "jr2.dev/attached"
SETTINGS = "jr2.dev/settings"
"""Names its settings Secret."""
VISIT_SECONDS = 45
"""How long a visit keeps a Sandbox from resting, unless it is renewed."""


def metadata_of(spec: SandboxSpec, settings: str) -> Object:
    return {
        "labels": {names.RUN_LABEL: _label(spec.run_id), names.WORKFLOW_LABEL: _label(spec.workflow)},
        "annotations": {SPEC: spec.model_dump_json(exclude_defaults=True), SETTINGS: settings},
    }


def renewal() -> Object:
    """The annotations that give the Lease a whole term."""
    return {names.KEEPALIVE: stamp(this_second()), names.GIVEN_UP: None}


def waking() -> Object:
    """The patch that gives a Sandbox a pod, whether it rests or its Lease has lapsed."""
    return {"metadata": {"annotations": renewal()}, "spec": {"resting": None}}


def visiting() -> Object:
    """The patch that wakes a Sandbox for `jr2 ssh`, and keeps it awake for a while."""
    changes = waking()
    changes["metadata"]["annotations"][names.VISITED] = stamp(this_second())
    return changes


def _label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", ".", text)[:63].strip("._-")


def spec_of(sandbox: SandboxResource) -> SandboxSpec:
    if SPEC not in sandbox.metadata.annotations:
        raise SandboxError(f"the Sandbox {sandbox.metadata.name} was not made by an Orchestrator")
    return SandboxSpec.model_validate_json(sandbox.metadata.annotations[SPEC])


def attached_of(sandbox: SandboxResource) -> Attached | None:
    text = sandbox.metadata.annotations.get(ATTACHED)
    return Attached.model_validate_json(text) if text else None


def info_of(sandbox: SandboxResource) -> SandboxInfo:
    about = sandbox.metadata
    spec = spec_of(sandbox) if SPEC in about.annotations else None
    return SandboxInfo(
        name=about.name,
        run_id=spec.run_id if spec else "",
        workflow=spec.workflow if spec else "",
        path=spec.path if spec else (),
        phase=sandbox.status.phase,
        created=about.creation_timestamp.timestamp(),
        branch=spec.branch if spec else "",
    )
