"""Process 1 of the Harness's container. It adopts and reaps what an Agent's commands leave behind."""

import os
import shutil
import signal
import sys

from jr2_harness.protocol.pod import RUNTIME, SETTINGS


def main() -> int:
    # /dev/shm outlives a restart, and what filled it would count against the new Harness's memory.
    shutil.rmtree("/dev/shm", ignore_errors=True)
    env = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:{RUNTIME}/bin"}
    argv = [sys.executable, "-m", "jr2_harness.harness", f"{SETTINGS}/harness.json"]
    harness = os.posix_spawn(argv[0], argv, env)
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(harness, number))
    while True:
        pid, status = os.wait()
        if pid == harness:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
