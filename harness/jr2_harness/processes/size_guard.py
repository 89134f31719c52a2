"""A Size's limits on memory, processes and disk: past one, the Agent's processes are killed, and the Harness lives on
to say so.

The kernel's own killer could pick the Harness, and a laptop often has no cgroup to give, so the Harness
watches. It counts anonymous and shared memory only. The page cache gives way by itself.
"""

import contextlib
import os
import shutil
import signal
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import trio

from jr2_harness.protocol.confinement import SizeLimits

from .disk_use import DiskUse

_SHM = "/dev/shm"
_KILL_AT = 0.9
_INTERVAL = 0.02
_INTERVAL_ALONE = 0.1
_KILLS_KEPT = 16
_FILES_NAMED = 20
_MACHINES_OWN_PID_NAMESPACE = 0xEFFFFFFC


@dataclass(slots=True)
class Kill:
    """One passing of a limit. Whoever tells an Agent of it sets `told`."""

    at: float
    reason: str
    advice: str
    told: bool = False

    def __str__(self) -> str:
        return f"killed: {self.reason}; {self.advice}"


class SizeGuard:
    def __init__(self, limit: SizeLimits | None) -> None:
        if limit is not None and os.stat("/proc/self/ns/pid").st_ino == _MACHINES_OWN_PID_NAMESPACE:
            raise ValueError("a Size needs a pid namespace of its own, or it would kill this machine's processes")
        self._limit = limit
        self._disk = DiskUse(limit.folders, limit.disk) if limit and limit.folders else None
        self._one_walk = trio.Lock()
        self._saw_processes = trio.Event()
        self.kills: deque[Kill] = deque(maxlen=_KILLS_KEPT)

    def kill_since(self, started: float) -> Kill | None:
        """The kill that ended a process started at this `time.time()`, if there was one."""
        return next((kill for kill in self.kills if kill.at >= started), None)

    def take_untold(self) -> list[Kill]:
        """The kills that no Agent has heard of, now marked as told."""
        untold = [kill for kill in self.kills if not kill.told]
        for kill in untold:
            kill.told = True
        return untold

    async def watch(self) -> NoReturn:
        while self._limit is None:
            await trio.sleep_forever()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch_processes, self._limit)
            while True:
                await self._saw_processes.wait()
                self._saw_processes = trio.Event()
                await self.check_disk()
        raise AssertionError("the watch never ends")

    async def check_disk(self) -> None:
        """Await this when a command ends, since it can fill the disk and fail between two looks."""
        async with self._one_walk:
            if self._disk is None or not self._disk.is_due():
                return
            # If the machine has no thread to give, the next look tries again.
            with contextlib.suppress(RuntimeError):
                if reason := await trio.to_thread.run_sync(self._disk.excess):
                    self.kills.append(kill := Kill(time.time(), reason, "delete what you do not need, and write less"))
                    # With no pause, so that no command starts and no Agent is told before there is room.
                    _kill_others()
                    if cut := self._disk.give_back():
                        kill.advice = f"to make room, jr2 cut {_listed(cut)}. Write less"

    async def _watch_processes(self, limit: SizeLimits) -> NoReturn:
        threshold = int(limit.memory * _KILL_AT)
        while True:
            others = _other_processes()
            if others:
                self._saw_processes.set()
            reason = None
            if (count := sum(map(_threads, others))) >= limit.processes:
                reason = f"process limit ({count} processes and threads, of {limit.processes})"
            elif others and (used := _used(limit, others, threshold)) >= threshold:
                reason = f"memory limit (peak {used >> 20}Mi of {limit.memory >> 20}Mi)"
            if reason:
                self.kills.append(Kill(time.time(), reason, "use fewer workers or a larger Size"))
                _kill_others()
            await trio.sleep(_INTERVAL if others else _INTERVAL_ALONE)


def _listed(cut: dict[str, int]) -> str:
    named = [f"{path} to its first {length:,} bytes" for path, length in cut.items()]
    more = f", and {len(named) - _FILES_NAMED} more files that had just grown" if len(named) > _FILES_NAMED else ""
    return ", ".join(named[:_FILES_NAMED]) + more


def _other_processes() -> list[int]:
    return [pid for name in os.listdir("/proc") if name.isdigit() and (pid := int(name)) not in (1, os.getpid())]


def _threads(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/task").st_nlink - 2
    except OSError:
        return 0


def _used(limit: SizeLimits, others: list[int], threshold: int) -> int:
    if limit.cgroup is not None and (used := _sum(f"{limit.cgroup}/memory.stat", "anon ", "shmem ")):
        return used
    pids = [os.getpid(), *others]
    in_shm = shutil.disk_usage(_SHM).used
    # `status` is cheap, but counts the pages that forked workers share once for each. Only the exact sum may
    # kill.
    used = in_shm + 1024 * sum(_sum(f"/proc/{pid}/status", "RssAnon:", "RssShmem:") for pid in pids)
    if used < threshold:
        return used
    anonymous = 1024 * sum(_own_share(pid, "Pss_Anon:", "RssAnon:") for pid in pids)
    mapped = 1024 * sum(_own_share(pid, "Pss_Shmem:", "RssShmem:") for pid in pids)
    return anonymous + max(in_shm, mapped)


def _own_share(pid: int, exact: str, rough: str) -> int:
    # A process can make its `smaps_rollup` unreadable, but not its `status`.
    return _sum(f"/proc/{pid}/smaps_rollup", exact) or _sum(f"/proc/{pid}/status", rough)


def _sum(file: str, *fields: str) -> int:
    try:
        lines = Path(file).read_text(errors="replace").splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) for line in lines if line.startswith(fields))


def _kill_others() -> None:
    # One call reaches all but init and the caller, so no process escapes by forking.
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    dying = _other_processes()
    # Their memory and open files are counted until they are gone, and one passing of the limit must make one kill.
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and any(os.path.exists(f"/proc/{pid}/cwd") for pid in dying):
        time.sleep(_INTERVAL / 4)
    for entry in os.scandir(_SHM):
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.path, ignore_errors=True)
        else:
            with contextlib.suppress(OSError):
                os.unlink(entry.path)
