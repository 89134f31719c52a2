"""What `jr2 up` needs to know of the cluster."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from .section import Period, Section, Variable

_Ref = Annotated[str, Field(pattern=r"^[a-z0-9][A-Za-z0-9._:/@-]*[A-Za-z0-9]$")]
_Bytes = Annotated[str, Field(pattern=r"^[1-9][0-9]*[MGT]i$")]


class Cluster(Section):
    registry: _Ref | None = None
    """Where built images are pushed, such as `ghcr.io/acme`. Without one they are loaded into kind."""
    base_image: _Ref | None = None
    """What the Kit image is built on: glibc and Python 3.11 or newer. By default, Python's own slim image."""
    kit_image: _Ref | None = None
    """A Kit image that `jr2 kit push` made, to use in place of building one."""
    platforms: Sequence[Literal["linux/amd64", "linux/arm64"]] = ()
    """What to build for; the nodes' own architectures if not given."""
    priority_classes: Mapping[Literal["control", "sandbox"], str] = {}
    """Existing PriorityClasses to use in place of jr2's."""
    manage_operator: bool = True
    """False if someone else installs the operator and its resource definitions."""
    memory: _Bytes = "1Gi"
    """The Orchestrator's memory, reserved and limited."""
    storage: _Bytes = "1Gi"
    """The size of the Orchestrator's volume."""
    storage_class: str | None = None
    """The class of all its volumes, the Workspaces' included; the cluster's default if not given."""
    start_timeout: Period = "2m"
    """How long a Sandbox's pod may take to start once it has a node, pulling its images included."""
    variables: Sequence[Variable] = ()
    """Variables to copy to the Orchestrator, which imports the Instance's code and has no `.env`."""
