"""Logs what is blocking the event loop, which would otherwise stall every run in silence."""

import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

log = logging.getLogger("jr2.watchdog")

PATIENCE_SECONDS = 2.0
_FRAMES_SHOWN = 6


@contextmanager
def watching_the_loop(patience: float = PATIENCE_SECONDS) -> Iterator[None]:
    token, loop_thread = trio.lowlevel.current_trio_token(), threading.get_ident()
    closed, answered = threading.Event(), threading.Event()

    def watch() -> None:
        with suppress(trio.RunFinishedError):
            while not closed.wait(patience / 2):
                answered.clear()
                token.run_sync_soon(answered.set)
                if not answered.wait(patience) and not closed.is_set():
                    stack = traceback.format_stack(sys._current_frames()[loop_thread], _FRAMES_SHOWN)
                    log.warning(
                        "every run has waited %g s for this code. If it is yours, move it to a plain `def` "
                        "@effect, which runs in a thread:\n%s",
                        patience,
                        "".join(stack).rstrip(),
                    )
                    answered.wait()

    threading.Thread(target=watch, name="jr2 watchdog", daemon=True).start()
    try:
        yield
    finally:
        closed.set()
        answered.set()
