"""How a program starts a process on an Agent's behalf.

All that an Agent asks for runs this way, its file tools too: the Harness itself can read the control path, so
it never opens a path that an Agent chose. Such a process leads its own group, has a stated environment, and
is in a Landlock domain that it cannot leave. From there it can neither read the hidden folders nor trace the
Harness.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence

import trio

from jr2_harness.protocol.confinement import Access, Confinement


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
) -> AsyncIterator[trio.Process]:
    """Start `argv`, with `env` added to its environment. Leaving the block kills its whole process group.

    Raises `OSError` if `cwd` cannot be entered, and `ValueError` if an argument holds a NUL.
    """
    environment = {**confinement.environment(access), **(env or {})}
    if access == "read":
        with contextlib.suppress(OSError):
            os.mkdir(environment["HOME"])
    process = await trio.lowlevel.open_process(
        confinement.command(argv, access),
        cwd=cwd or confinement.work,
        env=environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        kill_group(process)
        with trio.CancelScope(shield=True):
            await process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                if stream is not None:
                    await stream.aclose()


def kill_group(process: trio.Process, signal_number: int = signal.SIGKILL) -> None:
    """Signal the group that this process leads, or led."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal_number)
