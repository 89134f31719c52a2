"""Attach, capture and restore, each in a bubblewrap of its own. So a Workspace is made or read with no Harness."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Literal

import trio

from jr2_harness.protocol.contents import Wanted
from jr2_harness.protocol.worktrees import CaptureVerb, WorkOrder
from jr2_trio.sandbox import attaching
from jr2_trio.sandbox.port import Attached, Binding, SandboxError, SandboxSpec, Sink

from .bubblewrap import explained
from .view import View

_LIMITS = {"attach": 20 * 60, "fill": 20 * 60, "survey": 5 * 60, "pack": 5 * 60, "restore": 20 * 60}
# bubblewrap dies with the thread that started it, and Trio's threads end when idle. So a shell starts it.
_PARENT = ("/bin/sh", "-c", '"$@"; exit $?', "sh")


async def attach(view: View, spec: SandboxSpec, fetch: Callable[[Binding, Wanted], Awaitable[object]]) -> Attached:
    return await attaching.attach(
        spec,
        partial(_run, view),
        fetch,
        upload_pack=view.python("jr2_harness.upload_pack"),
        custodian=view.proxy,
        work=view.inside("work"),
        repos=view.repos,
    )


async def capture(view: View, verb: CaptureVerb, order: WorkOrder, ids: bytes, write: Sink) -> None:
    (view.folder / "capture").mkdir(exist_ok=True)
    folders = {"work": view.inside("work"), "repos": view.repos, "scratch": view.inside("capture")}
    if verb == "restore":
        argv = view.enclosed(view.python("jr2_harness.scripts.restore", verb), writable=["work"])
    else:
        argv = view.enclosed(view.python("jr2_harness.scripts.capture", verb), writable=["capture"], read_only=["work"])
    await _stream(view, verb, argv, attaching.capture_input(order, ids, **folders), write)


async def _run(view: View, verb: Literal["attach", "fill"], request: object) -> bytes:
    argv = view.python(f"jr2_harness.scripts.{'contents' if verb == 'fill' else 'worktrees'}", verb)
    answer = bytearray()

    async def collect(piece: bytes) -> None:
        answer.extend(piece)

    enclosed = view.enclosed(argv, writable=["work"])
    await _stream(view, verb, enclosed, json.dumps(request).encode(), collect)
    return bytes(answer)


async def _stream(view: View, verb: str, argv: Sequence[str], request: bytes, write: Sink) -> None:
    with tempfile.TemporaryFile() as errors, trio.move_on_after(_LIMITS[verb]):
        process = await trio.lowlevel.open_process(
            [*_PARENT, *argv],
            env=view.program_environment() | {"GIT_CONFIG_GLOBAL": os.devnull},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors.fileno(),
            start_new_session=True,
        )
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            async with process.stdout:
                async with process.stdin:
                    with contextlib.suppress(trio.BrokenResourceError):  # It has ended, and its words say why.
                        await process.stdin.send_all(request)
                async for piece in process.stdout:
                    await write(bytes(piece))
            await process.wait()
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError), trio.CancelScope(shield=True):
                    os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
        if process.returncode:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 1000))
            words = " ".join(errors.read().decode(errors="replace").split())
            raise SandboxError(f"the {verb} failed: {explained(words)}")
        return
    raise SandboxError(f"the {verb} did not finish within {_LIMITS[verb]} s.")
