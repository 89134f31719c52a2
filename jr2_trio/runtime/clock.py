"""Wall time, and how it maps onto Trio's clock."""

import sys
import time
from collections.abc import Callable
from typing import NoReturn

import trio

WATCH_SECONDS = 30
_TOLERANCE = 1.0
_VIRTUAL_EPOCH = time.time()  # one origin, so that virtual wall time runs on from one Orchestrator to the next


class Clock:
    """Deadlines are saved as wall time, since only that outlives a process. Trio's clock does the waiting."""

    def __init__(self, wall: Callable[[], float] | None = None) -> None:
        testing = sys.modules.get("trio.testing")  # importing it would import pytest
        self.is_virtual = testing is not None and isinstance(trio.lowlevel.current_clock(), testing.MockClock)
        self.can_jump = wall is not None or not self.is_virtual
        self.now: Callable[[], float] = wall or (_virtual_now if self.is_virtual else time.time)

    def on_trio(self, deadline: float, seconds: float) -> float:
        """When a timer of this length is due. A wall clock that went back makes it no longer than its length."""
        return trio.current_time() + min(max(deadline - self.now(), 0), seconds)

    async def watch(self, rearm: Callable[[], None]) -> NoReturn:
        """Call `rearm` when the two clocks part, as they do while a laptop sleeps."""
        offset = self.now() - trio.current_time()
        while True:
            await trio.sleep(WATCH_SECONDS)
            latest = self.now() - trio.current_time()
            if abs(latest - offset) > _TOLERANCE:
                offset = latest
                rearm()


def _virtual_now() -> float:
    return _VIRTUAL_EPOCH + trio.current_time()
