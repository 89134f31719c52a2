"""Keeps one program of a local Sandbox, apart from the Orchestrator that started it.

    python -I -S keeper.py STEM ORPHAN_SECONDS PROGRAM ARG...

The keeper holds `STEM.lock` for as long as the program lives, and reads the FIFO `STEM.leash`. An
Orchestrator holds the leash open, and writes a byte to stop the program. So nobody ever signals a pid that
may have been reused. A program whose leash nobody has held for ORPHAN_SECONDS is stopped, as is one whose
folder is gone. If the program ends by itself, its exit code goes to `STEM.exit`. It reaches these files
through their open folder, so a folder that is moved is not gone. But once another has taken its place, as when
a backup is restored, no Orchestrator will come for the program, so it is stopped as soon as nobody holds it.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

_GRACE = 3
_PR_SET_PDEATHSIG = 1


def _die_with_keeper() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _lineage(folder: str) -> dict[str, os.stat_result]:
    """The folder and each one above it, nearest first."""
    parent = os.path.dirname(folder)
    return {folder: os.stat(folder)} | (_lineage(parent) if parent != folder else {})


def _is_replaced(lineage: dict[str, os.stat_result]) -> bool:
    """Whether the nearest of these paths that still exists is now another folder."""
    for path, was in lineage.items():
        with contextlib.suppress(OSError):
            return not os.path.samestat(os.stat(path), was)
    return False


def _wait_for_end(
    program: subprocess.Popen[bytes], leash: int, orphan_seconds: float, is_replaced: Callable[[], bool]
) -> None:
    """Return once the program has ended, or should."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    last_held = time.monotonic()
    while program.poll() is None and os.fstat(leash).st_nlink:
        try:
            if os.read(leash, 1) or time.monotonic() - last_held > orphan_seconds or is_replaced():
                return
            # A FIFO with no writer is always ready to read, so it cannot be waited on.
            ready = select.select([woken], [], [], 0.1)[0]
        except BlockingIOError:
            ready = select.select([woken, leash], [], [], 2)[0]
            last_held = time.monotonic()
        if woken in ready:
            os.read(woken, 64)


def _stop(program: subprocess.Popen[bytes]) -> None:
    program.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        program.wait(_GRACE)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, signal.SIGKILL)
    program.wait()


def main(stem: str, orphan_seconds: str, *argv: str) -> None:
    lock = os.open(f"{stem}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    leash = os.open(f"{stem}.leash", os.O_RDONLY | os.O_NONBLOCK)
    folder = os.open(os.path.dirname(stem), os.O_RDONLY)
    lineage = _lineage(os.path.dirname(os.path.abspath(stem)))
    # The Orchestrator waits for this parent alone, and so knows that the lock is held.
    if os.fork():
        os._exit(0)
    program = subprocess.Popen(argv, close_fds=False, process_group=0, preexec_fn=_die_with_keeper)
    _wait_for_end(program, leash, float(orphan_seconds), partial(_is_replaced, lineage))
    if program.returncode is not None:
        opener = partial(os.open, mode=0o600, dir_fd=folder)
        with contextlib.suppress(OSError), open(f"{os.path.basename(stem)}.exit", "w", opener=opener) as file:
            file.write(str(program.returncode))
    _stop(program)


if __name__ == "__main__":
    main(*sys.argv[1:])
