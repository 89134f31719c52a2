"""The small programs that only a Kubernetes pod needs, and where things are in one."""

RUNTIME = "/opt/jr2"
PYTHON = f"{RUNTIME}/bin/jr2-python"

PRIVATE = "/run/jr2"
"""Hidden from all that an Agent runs."""
SETTINGS = f"{PRIVATE}/settings"
VALUES = f"{PRIVATE}/values"
CONTROL = f"{PRIVATE}/control"
STATE = f"{PRIVATE}/state"
