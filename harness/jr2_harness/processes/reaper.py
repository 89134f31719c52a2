"""Run a program, and leave none of its descendants alive.

    python -I -S reaper.py PARENT_PID GRACE_SECONDS PROGRAM ARG...

Killing a process group misses whatever called `setsid`. But every orphan below a subreaper becomes its child. Once
the program has ended, the reaper kills all that is left below it, waits for that, and ends as the program did. So
its own end is the proof that nothing runs on. It stays outside the program's Landlock domain, out of its reach.

SIGHUP kills the program, and so does the parent's death. SIGTERM is passed on, and kills it after the grace.
"""

import ctypes
import os
import signal
import sys
import time

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_OBEYED = (signal.SIGHUP, signal.SIGTERM, signal.SIGALRM)
_CANNOT_START = 127


def reaped(argv: list[str], *, grace: float = 0) -> list[str]:
    """`argv`, below a reaper that the calling process is to start."""
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(grace), *argv]


def _signal_group(group: int, number: int) -> None:
    try:  # noqa: SIM105 - this starts before every Turn and Command, and contextlib is slow to import
        os.killpg(group, number)
    except OSError:
        pass


def _kill_children() -> None:
    """Each with its group, so that a process cannot stay ahead by forking."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                parent, group = map(int, stat.read().rpartition(b")")[2].split()[1:3])
            if parent == os.getpid():
                _signal_group(group, signal.SIGKILL)
        except (OSError, ValueError):
            continue


def _kill_descendants() -> None:
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                _kill_children()
                time.sleep(0.002)
    except ChildProcessError:
        pass


def _start(argv: list[str]) -> int:
    """Returns once the program leads a session of its own."""
    started, starting = os.pipe()
    if (program := os.fork()) == 0:
        try:
            os.setsid()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _OBEYED)
            os.execv(argv[0], argv)
        finally:
            os._exit(_CANNOT_START)
    os.close(starting)
    os.read(started, 1)
    return program


def main(parent: int, grace: float, argv: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _OBEYED)
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(_PR_SET_NAME, b"jr2-reaper", 0, 0, 0)
        prctl(_PR_SET_PDEATHSIG, signal.SIGALRM, 0, 0, 0)  # only a hint: it also comes when a thread ends
    try:
        program = _start(argv)
    except OSError as error:
        print(f"No process could be started: {error.strerror}", file=sys.stderr)
        return _CANNOT_START
    deadline = float("inf")

    def obey(number: int, frame: object) -> None:
        nonlocal deadline
        if number == signal.SIGTERM and grace:
            _signal_group(program, number)
            deadline = min(deadline, time.monotonic() + grace)
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        elif number != signal.SIGALRM or os.getppid() != parent or time.monotonic() >= deadline:
            _signal_group(program, signal.SIGKILL)

    for number in _OBEYED:
        signal.signal(number, obey)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _OBEYED)
    while (ended := os.wait())[0] != program:
        pass  # an orphan
    signal.pthread_sigmask(signal.SIG_BLOCK, _OBEYED)
    _signal_group(program, signal.SIGKILL)
    if sys.platform == "linux":
        _kill_descendants()
    if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    return code


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
