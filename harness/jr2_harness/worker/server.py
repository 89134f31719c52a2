"""The worker's loop: fork a child for each call, and say how that child ended.

Its stdin is a socket to the Harness, which sends single bytes. `CALL` and `WHOLE_CALL` bring two pipes: the child
reads `{tool, cwd, arguments}` from the first and writes to the second. The reply is the child's exit code, as a
`STATUS`. `CUT` kills the running child's process group, and so does the socket's end, but never during a
`WHOLE_CALL`: a file must not be left half written.

All children share the worker's Landlock domain, which is what lets one command signal what another left running.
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
from typing import NoReturn

from . import files, private_copy, project, search
from .paths import Answer, Mistake, marked_name

CALL, WHOLE_CALL, CUT = b"c", b"w", b"x"
STATUS = struct.Struct("=i")
_CANNOT_START = 127
_PR_SET_NAME = 15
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


def main() -> None:
    harness = socket.socket(fileno=0)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # An Agent that stops its own server with `pkill python` does not mean the worker.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, b"jr2-worker", 0, 0, 0)
    groups: list[int] = []
    with contextlib.suppress(ConnectionError):
        while (message := socket.recv_fds(harness, 1, 2))[0]:
            kind, pipes = message[:2]
            if kind == CUT:  # its call had just ended
                continue
            if (child := _start(*pipes)) is None:
                harness.sendall(STATUS.pack(_CANNOT_START))
                continue
            code = _wait(child, woken, harness if kind == CALL else None)
            if sys.platform != "linux":  # where the reaper finds no orphans
                groups = [group for group in (*groups, child) if _signal_group(group, 0)]
            harness.sendall(STATUS.pack(code))
    for group in groups:
        _signal_group(group, signal.SIGKILL)
    os._exit(0)


def _start(request: int, output: int) -> int | None:
    try:
        if (child := os.fork()) == 0:
            _serve(request, output)
        return child
    except OSError as error:
        os.write(output, f"No process could be started: {error.strerror}. Stop some that are running.".encode())
        return None
    finally:
        os.close(request)
        os.close(output)


def _wait(child: int, woken: int, harness: socket.socket | None) -> int:
    while (ended := os.waitpid(child, os.WNOHANG))[0] == 0:
        if woken in select.select([woken, harness.fileno()] if harness else [woken], [], [])[0]:
            os.read(woken, 512)
        else:  # a cut or the end, which the main loop then reads
            os.kill(child, signal.SIGKILL)  # first, since it may not lead its group yet
            _signal_group(child, signal.SIGKILL)
            harness = None
    return os.waitstatus_to_exitcode(ended[1])


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _serve(request: int, output: int) -> NoReturn:
    """In the child: become the shell, or write a tool's answer as JSON."""
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        with open(request, "rb") as pipe:
            call = json.load(pipe)
        try:
            os.chdir(call["cwd"])
            if call["tool"] == "bash":
                _become_shell(**call["arguments"])
        except (OSError, ValueError) as error:
            _write(f"It could not be started in {call['cwd']}: {error}")
        else:
            _write(json.dumps(answer(call["tool"], call["arguments"]), ensure_ascii=False))
            os._exit(0)
    except BaseException as error:
        _write(repr(error))
    finally:
        os._exit(_CANNOT_START)


def _write(text: str) -> None:
    with open(1, "wb", closefd=False) as output:
        output.write(text.encode(errors="replace"))


def _become_shell(command: str) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    shell = shutil.which("bash") or "sh"
    os.execvp(shell, [shell, "-c", command])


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
