"""Pauses between tries."""

import math
import random
from collections.abc import Iterator

import trio


def pauses(first: float = 0.05, longest: float = 5, *, patience: float = math.inf) -> Iterator[float]:
    """Seconds to sleep after each try: doubling, with jitter, until `patience` has passed."""
    clock = float if patience == math.inf else trio.current_time  # With no deadline, it needs no Trio loop.
    deadline, pause = clock() + patience, first
    while clock() < deadline:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest)
