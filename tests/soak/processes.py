"""Finding the soak's own processes among all others: those that name its folder, and their descendants."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    born: int
    argv: tuple[str, ...]

    def runs(self, module):
        """Whether this is the program itself, rather than a keeper or a bubblewrap that wraps it."""
        return "-m" in self.argv[:5] and module in self.argv[:6]

    def is_alive(self):
        now = _read(self.pid)
        return now is not None and now.born == self.born

    def kill(self):
        """Whether it was there to kill. The descriptor rules out another process with the same pid."""
        with suppress(ProcessLookupError):
            descriptor = os.pidfd_open(self.pid)
            try:
                if self.is_alive():
                    signal.pidfd_send_signal(descriptor, signal.SIGKILL)
                    return True
            finally:
                os.close(descriptor)
        return False


def _read(pid):
    with suppress(OSError, IndexError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        argv = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
        return None if fields[0] == b"Z" else Process(pid, int(fields[1]), int(fields[19]), tuple(argv))
    return None


def processes_of(folder):
    everyone = [process for pid in os.listdir("/proc") if pid.isdigit() and (process := _read(int(pid)))]
    ours = [process for process in everyone if any(f"{folder}/" in argument for argument in process.argv)]
    for parent in ours:
        ours += [child for child in everyone if child.parent == parent.pid and child not in ours]
    return ours
