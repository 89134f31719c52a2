"""Work that a program asks for. It runs to its end in the driver's task, whether or not the program waits."""

from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Errand(Generic[T]):
    def __init__(self) -> None:
        self.abandoned = False
        """The program will not read the result."""
        self._result: T | None = None
        self._done = trio.Event()

    def finish(self, result: T) -> None:
        self._result = result
        self._done.set()

    async def wait(self, seconds: float) -> T | None:
        """The result, if it comes in time. Cancelling this, as a program does by hanging up, abandons the errand."""
        with trio.move_on_after(seconds) as limit:
            try:
                await self._done.wait()
            except trio.Cancelled:
                self.abandoned |= not limit.cancel_called
                raise
        return self._result
