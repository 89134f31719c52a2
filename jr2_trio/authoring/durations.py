"""Durations, as users write them."""

import math
import re
from datetime import timedelta

Duration = float | timedelta | str
"""Seconds, a `timedelta`, or text such as `"500ms"`, `"30s"`, `"5m"`, `"2h"` or `"7d"`."""

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TEXT = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(ms|s|m|h|d)")


def seconds(duration: Duration) -> float:
    """The duration in seconds. Raises `ValueError` unless it is finite and not negative."""
    value = math.nan
    if isinstance(duration, timedelta):
        value = duration.total_seconds()
    elif isinstance(duration, str):
        if match := _TEXT.fullmatch(duration.strip()):
            value = float(match[1]) * _UNITS[match[2]]
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        value = float(duration)
    if not 0 <= value < math.inf:
        raise ValueError(
            f'{duration!r} is not a duration. Give seconds as a number, a timedelta, or text such as "30s", '
            '"5m", "2h" or "7d".'
        )
    return value
