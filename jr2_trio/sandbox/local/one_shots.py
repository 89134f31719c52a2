"""Attach and diff, each in a bubblewrap of its own. So a Workspace is ready, or is read, with no Harness."""

import contextlib
import json
import os
import signal
from typing import Literal

import trio

from jr2_trio.sandbox import attaching
from jr2_trio.sandbox.port import Attached, Diff, SandboxError, SandboxSpec

from .bubblewrap import explained
from .view import View

_LIMITS = {"attach": 20 * 60, "diff": 60}
# bubblewrap dies with the thread that started it, and Trio's threads end when idle. So a shell starts it.
_PARENT = ("/bin/sh", "-c", '"$@"; exit $?', "sh")


async def attach(view: View, spec: SandboxSpec) -> Attached:
    request = attaching.attach_request(
        spec,
        upload_pack=view.python("jr2_harness.upload_pack"),
        custodian=view.proxy,
        work=view.inside("work"),
        repos=view.repos,
    )
    return attaching.read_attached(await _run(view, "attach", request))


async def diff(view: View, spec: SandboxSpec, attached: Attached, slot: str | None) -> Diff:
    request = attaching.diff_request(spec, attached, slot, work=view.inside("work"))
    return attaching.read_diff(await _run(view, "diff", request))


async def _run(view: View, verb: Literal["attach", "diff"], request: object) -> bytes:
    argv = view.python("jr2_harness.scripts.worktrees", verb)
    writable, read_only = (["work"], []) if verb == "attach" else ([], ["work"])
    with trio.move_on_after(_LIMITS[verb]):
        done = await trio.run_process(
            [*_PARENT, *view.enclosed(argv, writable=writable, read_only=read_only)],
            env=view.program_environment() | {"GIT_CONFIG_GLOBAL": os.devnull},
            cwd="/",
            stdin=json.dumps(request).encode(),
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            start_new_session=True,
            deliver_cancel=_kill_group,
        )
        if done.returncode:
            words = " ".join(done.stderr[-1000:].decode(errors="replace").split())
            raise SandboxError(f"the {verb} failed: {explained(words)}")
        return done.stdout
    raise SandboxError(f"the {verb} did not finish within {_LIMITS[verb]} s.")


async def _kill_group(process: trio.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
