"""Defaults and limits for every Sandbox."""

from collections.abc import Mapping, Sequence

from pydantic import JsonValue, PositiveInt

from .section import FileName, Period, Section


class Sandbox(Section):
    working: PositiveInt = 20
    """How many local Sandboxes may have processes at once. The rest wait, in order."""
    resources: Mapping[str, Mapping[str, str | float]] | None = None
    """The Size of a Workspace that states none, such as `{"limits": {"memory": "4Gi", "cpu": 2}}`."""
    read_only: Sequence[FileName] = ()
    """More folders of the host that a local Sandbox may read, such as a toolchain under home."""
    idle_timeout: Period = "30m"
    """How long a Sandbox with no Lease is kept."""
    node_selector: Mapping[str, str] = {}
    tolerations: Sequence[Mapping[str, JsonValue]] = ()
