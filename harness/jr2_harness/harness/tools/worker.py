"""The Harness's end of `jr2_harness.worker`. Nothing that a worker sends is trusted: the Agent's code can trace it."""

import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

import jr2_harness
from jr2_harness.processes.confine import open_confined
from jr2_harness.protocol.confinement import Access, Confinement
from jr2_harness.protocol.turns import JsonObject
from jr2_harness.worker.server import CALL, CUT, STATUS

_MAIN = "import sys; sys.path.append(sys.argv[1]); from jr2_harness.worker.server import main; main()"
_PATIENCE = 5
"""For a worker to cut a call, or to finish writing a file."""
_LAST_OUTPUT = 0.1
"""A process in the background may hold a call's pipe open for ever."""
_GONE = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


class WorkerLost(Exception):
    """The worker has ended, and with it every process that it started. The message is its last words, if any."""


@dataclass(slots=True)
class _Process:
    link: trio.socket.SocketType
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)
    is_writing: bool = False
    last_words: str = ""


class Worker:
    """It starts at the first call, and again if it was killed. `nursery` ends only after all that it started has."""

    def __init__(self, confinement: Confinement, access: Access, nursery: trio.Nursery, overlay: str | None) -> None:
        self._confinement = confinement
        self._access = access
        self._nursery = nursery
        self._overlay = overlay
        self._process: _Process | None = None
        self._one_call = trio.StrictFIFOLock()

    async def call(self, request: JsonObject, on_output: Callable[[bytes], None], *, whole: bool = False) -> int:
        """Gives the exit code. Cancelling kills the call's process group. One that is `whole` is let finish."""
        async with self._one_call:
            process, drained = self._running(), trio.Event()
            with ExitStack() as theirs, ExitStack() as ours:
                their_input, our_input = os.pipe()
                theirs.callback(os.close, their_input)
                ours.callback((sending := trio.lowlevel.FdStream(our_input)).close)
                our_output, their_output = os.pipe()
                theirs.callback(os.close, their_output)
                self._nursery.start_soon(_drain, trio.lowlevel.FdStream(our_output), on_output, drained)
                pipes = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, STATUS.pack(their_input) + STATUS.pack(their_output))]
                with suppress(*_GONE):
                    await process.link.sendmsg([CALL], pipes)
                theirs.close()
                process.is_writing = whole
                try:
                    with suppress(*_GONE):
                        await sending.send_all(json.dumps(request).encode())
                    sending.close()
                    code = await _status(process)
                except trio.Cancelled:
                    sending.close()
                    with trio.CancelScope(shield=True):
                        await self._cut(process)
                    raise
                finally:
                    process.is_writing = False
            with trio.move_on_after(_LAST_OUTPUT) as waiting:
                await drained.wait()
            if waiting.cancelled_caught:
                await trio.lowlevel.checkpoint()  # what was in the pipe when the time ran out is being read now
            if code is None:
                await self.stop()
                raise WorkerLost(process.last_words)
            return code

    async def stop(self) -> None:
        if self._process is not None:
            self._process.scope.cancel()
            await self._process.ended.wait()

    async def _cut(self, process: _Process) -> None:
        with trio.move_on_after(_PATIENCE), suppress(*_GONE):
            await process.link.send(CUT)
            if await _status(process) is not None:
                return
        await self.stop()

    def _running(self) -> _Process:
        if self._process is None or self._process.ended.is_set():
            ours, theirs = socket.socketpair()
            self._process = _Process(trio.socket.from_stdlib_socket(ours))
            self._nursery.start_soon(self._hold, self._process, theirs)
        return self._process

    async def _hold(self, process: _Process, theirs: socket.socket) -> None:
        argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _MAIN, str(Path(jr2_harness.__file__).parents[1])]
        try:
            with process.scope, process.link, theirs:
                async with open_confined(
                    self._confinement, argv, access=self._access, stdin=theirs.fileno(), overlay=self._overlay
                ) as child:
                    theirs.close()
                    assert child.stdout is not None
                    try:
                        async for words in child.stdout:
                            process.last_words = (process.last_words + words.decode(errors="replace"))[-2000:]
                    finally:
                        if process.is_writing or sys.platform != "linux":  # there, it kills what it started itself
                            with trio.move_on_after(_PATIENCE, shield=True), suppress(OSError):
                                process.link.shutdown(socket.SHUT_WR)
                                await child.wait()
        except OSError as error:
            process.last_words = str(error)
        finally:
            process.ended.set()


async def _status(process: _Process) -> int | None:
    with suppress(*_GONE):
        if len(status := await process.link.recv(STATUS.size)) == STATUS.size:
            return int(STATUS.unpack(status)[0])
    return None


async def _drain(pipe: trio.lowlevel.FdStream, on_output: Callable[[bytes], None], drained: trio.Event) -> None:
    async with pipe:
        async for data in pipe:
            on_output(bytes(data))
    drained.set()
