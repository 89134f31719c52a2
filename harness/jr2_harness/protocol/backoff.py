"""Pauses between tries."""

import math
import random
from collections.abc import Iterator

import trio


def pauses(first: float = 0.05, longest: float = 5, *, patience: float = math.inf) -> Iterator[float]:
    """Seconds to sleep after each try: doubling, with jitter, until `patience` has passed."""
    deadline, pause = trio.current_time() + patience, first
    while trio.current_time() < deadline:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest)
