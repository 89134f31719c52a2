"""What every type of the HTTP API shares: snake_case in Python, camelCase on the wire."""

from datetime import UTC, datetime

from jr2_harness.protocol.api import Instant, Json, Maybe, Wire

__all__ = ["Instant", "Json", "Maybe", "Wire", "instant"]


def instant(seconds: float) -> datetime:
    """The Instant of a wall time in seconds, to the millisecond."""
    return datetime.fromtimestamp(round(seconds, 3), UTC)
