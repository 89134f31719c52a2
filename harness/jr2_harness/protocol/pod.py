"""Where things are in a Kubernetes pod, and what its small programs answer."""

from typing import Literal

from pydantic import BaseModel

RUNTIME = "/opt/jr2"
PYTHON = f"{RUNTIME}/bin/jr2-python"

PRIVATE = "/run/jr2"
"""Hidden from all that an Agent runs."""
SETTINGS = f"{PRIVATE}/settings"
VALUES = f"{PRIVATE}/values"
CONTROL = f"{PRIVATE}/control"
STATE = f"{PRIVATE}/state"

EGRESS_GROUP = 61500
"""The group of the programs that may open connections out of the pod."""

MERGED = 100
"""The descriptor from which the Effector reads its values."""
MODEL_LIMIT = 360


class ProviderVerdict(BaseModel):
    model: str
    result: Literal["called", "text", "busy", "failed"]
    detail: str = ""
