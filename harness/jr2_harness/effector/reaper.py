"""Run a program, and leave none of its descendants alive: `python -I -S reaper.py PROGRAM ARG...`

Killing a process group misses whatever called `setsid`. But every orphan below a subreaper becomes its child.
SIGTERM is passed on. The end of stdin, which also comes when the Effector dies, kills the program. This
process then ends as the program did.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading

_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


def _kill_descendants() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in _children():
                os.kill(pid, signal.SIGKILL)
            os.wait()


def main(argv: list[str]) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started: list[subprocess.Popen[bytes]] = []

    def signal_group(number: int, frame: object = None) -> None:
        for program in started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(program.pid, number)

    def kill_at_end_of_stdin() -> None:
        os.read(0, 1)
        signal_group(signal.SIGKILL)

    signal.signal(signal.SIGTERM, signal_group)
    started.append(subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True))
    threading.Thread(target=kill_at_end_of_stdin, daemon=True).start()
    code = started[0].wait()
    signal_group(signal.SIGKILL)
    if sys.platform == "linux":
        _kill_descendants()
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
