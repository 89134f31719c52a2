"""The `bash` tool."""

import math
import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import trio

from jr2_harness.processes.confine import kill_group, open_confined
from jr2_harness.processes.memory import MemoryGuard
from jr2_harness.protocol.confinement import Access, Confinement

from .files import MOST_BYTES, MOST_LINES
from .tool import Output

_LARGEST_SPILL = 64 * 2**20


class _Capture:
    """The tail of a command's output. Once there is more than the tail, the output also goes to a file."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._tail = bytearray()
        self._size = 0
        self._spill: tuple[int, str] | None = None
        self._closed = False

    def add(self, data: bytes) -> None:
        if self._closed:
            return
        self._size += len(data)
        self._tail += data
        with suppress(OSError):  # a full disk costs only the copy
            if self._spill is None and (self._size > MOST_BYTES or self._tail.count(b"\n") > MOST_LINES):
                self._spill = tempfile.mkstemp(prefix="jr2-bash-", suffix=".log", dir=self._folder)
                data = bytes(self._tail)
            if self._spill is not None and self._size <= _LARGEST_SPILL:
                os.write(self._spill[0], data)
        del self._tail[:-MOST_BYTES]

    def close(self) -> None:
        if self._spill is not None and not self._closed:
            os.close(self._spill[0])
        self._closed = True

    def text(self) -> str:
        tail = b"".join(bytes(self._tail).splitlines(keepends=True)[-MOST_LINES:])
        text = tail.decode(errors="replace")
        if len(tail) == self._size:
            return text
        part = "The first 64 MB are" if self._size > _LARGEST_SPILL else "All of it is"
        where = f" {part} in {self._spill[1]}." if self._spill else ""
        return f"[This is the end of {self._size} bytes of output.{where}]\n{text}"


@dataclass(frozen=True, slots=True)
class Shell:
    """What a command leaves in the background runs on in `nursery`, and so until the Submission ends."""

    confinement: Confinement
    access: Access
    cwd: str
    memory: MemoryGuard
    nursery: trio.Nursery

    async def run(self, command: str, timeout: float = math.inf) -> Output:  # noqa: ASYNC109
        environment = self.confinement.environment(self.access)
        shell = shutil.which("bash", path=environment.get("PATH")) or "sh"
        capture = _Capture(environment.get("TMPDIR"))
        drained = trio.Event()
        started = time.time()
        try:
            process: trio.Process = await self.nursery.start(self._hold, [shell, "-c", command], capture, drained)
            with trio.move_on_after(timeout) as limit:
                await process.wait()
            if limit.cancelled_caught:
                kill_group(process)
            code = await process.wait()
            # A process in the background may hold the pipe open for ever.
            with trio.move_on_after(0.2 if _has_members(process) else 2):
                await drained.wait()
        finally:
            capture.close()
        if limit.cancelled_caught:
            ending = f"[Killed at its timeout of {timeout:g} s.]"
        elif kill := self.memory.kill_since(started):
            kill.told = True
            ending = f"[{kill}]"
        elif code:
            ending = f"[Killed by signal {-code}.]" if code < 0 else f"[Exit code {code}.]"
        else:
            return Output(capture.text())
        return Output(f"{capture.text().rstrip()}\n{ending}".lstrip("\n"), error=True)

    async def _hold(
        self,
        argv: list[str],
        capture: _Capture,
        drained: trio.Event,
        task_status: trio.TaskStatus[trio.Process],
    ) -> None:
        async with open_confined(self.confinement, argv, access=self.access, cwd=self.cwd) as process:
            task_status.started(process)
            assert process.stdout is not None
            async for data in process.stdout:
                capture.add(bytes(data))
            drained.set()
            await process.wait()
            # Nothing reports the end of a group. Letting go soon after it keeps a reused id from being
            # killed.
            while _has_members(process):  # noqa: ASYNC110
                await trio.sleep(1)


def _has_members(leader: trio.Process) -> bool:
    try:
        os.killpg(leader.pid, 0)
    except OSError:
        return False
    return True
