"""Pauses between tries."""

import math
import random
from collections.abc import Iterator

import trio


def pauses(first: float = 0.05, longest: float = 5, *, patience: float = math.inf) -> Iterator[float]:
    """Seconds to sleep after each try: doubling, with jitter, until a try that began after `patience` has failed.

    So a process that was frozen during a try, as on a laptop that slept, does not give up without another.
    """
    clock = float if patience == math.inf else trio.current_time  # With no deadline, it needs no Trio loop.
    deadline, pause = clock() + patience, first
    is_last = False
    while not is_last:
        is_last = clock() >= deadline
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest)
