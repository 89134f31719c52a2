"""What `jr2 up` needs to know of the cluster."""

from collections.abc import Mapping, Sequence
from typing import Literal

from .section import Section


class Cluster(Section):
    registry: str | None = None
    """Where built images are pushed. Without one they are loaded into kind."""
    base_image: str | None = None
    platforms: Sequence[Literal["linux/amd64", "linux/arm64"]] = ()
    """What to build for; the nodes' own architectures if not given."""
    priority_classes: Mapping[Literal["control", "sandbox"], str] = {}
    """Existing PriorityClasses to use in place of jr2's."""
    manage_operator: bool = True
