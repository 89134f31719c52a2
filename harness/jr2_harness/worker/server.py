"""The worker's loop: take a call, run it, and say how it ended.

Its stdin is a socket to the Harness, which sends single bytes. `CALL` brings two pipes: `{tool, cwd, arguments}` is
read from the first, and the command's output or the tool's JSON answer goes to the second. The reply is an exit code,
as a `STATUS`. `CUT` kills the process group of the running call, and so does the socket's end. `read`, `write` and
`edit` run in the worker itself: that is quickest, and no cut can leave a file half written.

All commands share the worker's Landlock domain, which is what lets one signal what another left running.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

from . import files, private_copy, project, search
from .paths import Answer, Mistake, marked_name

CALL, CUT = b"c", b"x"
STATUS = struct.Struct("=i")
_CANNOT_START = 127
_PR_SET_NAME = 15
_IN_THE_WORKER = ("read", "write", "edit")
_TOOLS: dict[str, Callable[..., Answer]] = {
    "read": files.read,
    "write": files.write,
    "edit": files.edit,
    "grep": search.grep,
    "glob": search.glob,
    "project": project.describe,
    "skill": project.skill,
    "private_copy": private_copy.make,
}


class _Server:
    def __init__(self) -> None:
        self._harness = socket.socket(fileno=0)
        self._shell = shutil.which("bash") or shutil.which("sh") or "/bin/sh"
        self._environment = dict(os.environb)
        self._groups: list[int] = []
        """Those with members left. Kept only where the reaper finds no orphans, which is off Linux."""
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    def serve(self) -> None:
        with contextlib.suppress(ConnectionError):
            while (message := socket.recv_fds(self._harness, 1, 2))[0]:
                if message[0] == CALL:  # otherwise a cut, whose call has ended
                    self._harness.sendall(STATUS.pack(self._call(*message[1])))
        for group in self._groups:
            _signal_group(group, signal.SIGKILL)

    def _call(self, request: int, output: int) -> int:
        os.set_inheritable(output, False)
        with open(request, "rb") as pipe:
            text = pipe.read()
        try:
            call = json.loads(text)
        except ValueError:  # the Harness gave up while it was sending
            os.close(output)
            return _CANNOT_START
        try:
            os.chdir(call["cwd"])
            if call["tool"] in _IN_THE_WORKER:
                _write_answer(output, call)
                return 0
            child = self._spawn(output, **call["arguments"]) if call["tool"] == "bash" else _fork(output, call)
        except (OSError, ValueError) as error:
            _write(output, f"It could not be started in {call['cwd']}: {error}")
            return _CANNOT_START
        finally:
            os.close(output)
        return self._wait(child)

    def _spawn(self, output: int, command: str) -> int:
        return os.posix_spawn(
            self._shell,
            [self._shell, "-c", command],
            self._environment,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, output, 1),
                (os.POSIX_SPAWN_DUP2, output, 2),
            ],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and a program would inherit that
        )

    def _wait(self, child: int) -> int:
        watched = [self._woken, self._harness.fileno()]
        while (ended := os.waitpid(child, os.WNOHANG))[0] == 0:
            if self._woken in select.select(watched, [], [])[0]:
                os.read(self._woken, 512)
            else:  # a cut or the end, which `serve` then reads
                os.kill(child, signal.SIGKILL)  # first, since it may not lead its group yet
                _signal_group(child, signal.SIGKILL)
                watched = [self._woken]
        if sys.platform != "linux":
            self._groups = [group for group in (*self._groups, child) if _signal_group(group, 0)]
        return os.waitstatus_to_exitcode(ended[1])


def main() -> None:
    server = _Server()
    # An Agent that stops its own server with `pkill python` does not mean the worker.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, b"jr2-worker", 0, 0, 0)
    server.serve()


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _fork(output: int, call: dict[str, Any]) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _write_answer(output, call)
    finally:
        os._exit(0)


def _write_answer(output: int, call: dict[str, Any]) -> None:
    try:
        reply = answer(call["tool"], call["arguments"])
    except Exception as error:
        reply = {"text": f"The tool failed with {error!r}.", "error": True}
    _write(output, json.dumps(reply, ensure_ascii=False))


def _write(output: int, text: str) -> None:
    with contextlib.suppress(BrokenPipeError), open(output, "wb", closefd=False) as pipe:
        pipe.write(text.encode(errors="replace"))


def answer(tool: str, arguments: dict[str, object]) -> Answer:
    try:
        return _TOOLS[tool](**arguments)
    except OSError as error:
        return {
            "text": f"{marked_name(str(error.filename or arguments.get('path')))}: {error.strerror}.",
            "error": True,
        }
    except (Mistake, ValueError) as error:
        return {"text": str(error), "error": True}
