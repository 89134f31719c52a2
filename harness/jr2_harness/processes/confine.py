"""How a program starts a process on an Agent's behalf.

All that an Agent asks for runs this way, its file tools too: the Harness itself can read the control path, so
it never opens a path that an Agent chose. Such a process has a stated environment, is below a reaper, and
is in a Landlock domain that it cannot leave. From there it can neither read the hidden folders nor trace the
Harness.
"""

import contextlib
import errno
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial

import trio

from jr2_harness.protocol.backoff import pauses
from jr2_harness.protocol.confinement import Access, Confinement

from .reaper import reaped

_SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_PATIENCE = 60


@contextlib.asynccontextmanager
async def open_confined(
    confinement: Confinement,
    argv: Sequence[str],
    *,
    access: Access = "write",
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.PIPE,
    stderr: int = subprocess.STDOUT,
    overlay: str | None = None,
) -> AsyncIterator[trio.Process]:
    """Start `argv`, with `env` added to its environment. The block ends only once it and all its descendants have.

    The process given is its reaper, which ends as it does: use `kill_all`, and never SIGKILL.
    Raises `OSError` if `cwd` cannot be entered, and `ValueError` if an argument holds a NUL.
    """
    environment = {**confinement.environment(access), **(env or {})}
    if access == "read":
        with contextlib.suppress(OSError):
            os.mkdir(environment["HOME"])
    process = await _started(
        partial(
            trio.lowlevel.open_process,
            reaped(confinement.command(argv, access, overlay=overlay)),
            cwd=cwd or confinement.work,
            env=environment,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    )
    try:
        yield process
    finally:
        kill_all(process)
        with trio.CancelScope(shield=True):
            await process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                if stream is not None:
                    await stream.aclose()


async def _started(start: Callable[[], Awaitable[trio.Process]]) -> trio.Process:
    """Waits out a machine that is short of processes, threads or descriptors."""
    for pause in pauses(0.1, 2, patience=_PATIENCE):
        try:
            return await start()
        except OSError as error:
            if error.errno not in _SHORTAGES:
                raise
        except RuntimeError:  # no thread could be started
            pass
        await trio.sleep(pause)
    raise OSError(errno.EAGAIN, "the machine has no process or descriptor to spare")


def kill_all(reaper: trio.Process) -> None:
    """Have a reaper kill all that is below it, and end."""
    reaper.send_signal(signal.SIGHUP)
