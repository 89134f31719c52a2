"""Working through many items on the event loop, which every run shares."""

import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import trio

A = TypeVar("A")
B = TypeVar("B")

# A request takes tens of turns of the loop, and may wait this long at each.
_SLICE_SECONDS = 0.001


def pacer() -> Callable[[], Awaitable[None]]:
    """A function to await after each item. It lets other tasks run whenever a slice of time has been used."""
    ends = time.perf_counter() + _SLICE_SECONDS

    async def pace() -> None:
        nonlocal ends
        if time.perf_counter() > ends:
            await trio.lowlevel.checkpoint()
            ends = time.perf_counter() + _SLICE_SECONDS

    return pace


async def paced_map(function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    pace, results = pacer(), []
    for item in items:
        results.append(function(item))
        await pace()
    return results
