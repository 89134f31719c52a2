"""Process 1 of the Harness's container. It adopts and reaps what an Agent's commands leave behind."""

import fcntl
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from jr2_harness.protocol.pod import RUNTIME, SETTINGS, STATE

from . import home

_HOME_ARCHIVE = Path(STATE, "home.tar")
_CLOCK_TICK = 0.05
_DRAIN_BEFORE_SAVING = 3
"""Seconds. The rest of an evicted pod's grace period is for saving its home."""


def main() -> int:
    # A pod that was deleted by force may still be running on this node, and its volume admits a second pod there.
    fcntl.flock(os.open(f"{STATE}/lock", os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    # /dev/shm outlives a restart, and what filled it would count against the new Harness's memory.
    shutil.rmtree("/dev/shm", ignore_errors=True)
    folder, began = Path(os.environ.get("HOME", "/")), time.time() - _CLOCK_TICK
    if os.getpid() != 1 or not os.access(folder, os.W_OK) or os.path.ismount(folder):
        return _run_harness()
    home.restore(folder, _HOME_ARCHIVE)
    code = _run_harness(longest_drain=_DRAIN_BEFORE_SAVING)
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    home.save(folder, _HOME_ARCHIVE, since=began)
    return code


def _run_harness(*, longest_drain: int = 0) -> int:
    def stop(number: int, frame: object) -> None:
        os.kill(harness, number)
        signal.alarm(longest_drain)

    env = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:{RUNTIME}/bin"}
    argv = [sys.executable, "-m", "jr2_harness.harness", f"{SETTINGS}/harness.json"]
    harness = os.posix_spawn(argv[0], argv, env)
    signal.signal(signal.SIGALRM, lambda number, frame: os.kill(harness, signal.SIGKILL))
    signal.signal(signal.SIGTERM, stop)
    while True:
        pid, status = os.wait()
        if pid == harness:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            signal.alarm(0)
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
