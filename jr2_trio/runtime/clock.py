"""Wall time, and how it maps onto Trio's clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import trio

WATCH_SECONDS = 30
_TOLERANCE = 1.0
_VIRTUAL_EPOCH = time.time()  # one origin, so that virtual wall time runs on from one Orchestrator to the next


@dataclass(frozen=True, slots=True)
class Clock:
    """Deadlines are saved as wall time, since only that outlives a process. Trio's clock does the waiting."""

    now: Callable[[], float] = time.time
    is_virtual: bool = False
    """Trio's clock leaps whenever every task waits, so nothing may poll or wait for a thread."""
    can_jump: bool = True
    """Whether `now` can part from Trio's clock."""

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


WALL_CLOCK = Clock()
VIRTUAL_CLOCK = Clock(lambda: _VIRTUAL_EPOCH + trio.current_time(), is_virtual=True, can_jump=False)
