"""How a program starts a process on an Agent's behalf.

All that an Agent asks for runs this way, its file tools too: the Harness itself can read the control path, so
it never opens a path that an Agent chose. Such a process leads its own group, has a stated environment, and
is in a Landlock domain that it cannot leave. From there it can neither read the hidden folders nor trace the
Harness.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Literal

import trio
from pydantic import BaseModel, ConfigDict

from . import landlock

Access = Literal["write", "read"]


class Confinement(BaseModel):
    """What an Agent's processes may reach. The back end puts it in the Harness's settings."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    work: str = "/work"
    """The folder of the Worktrees, and the default working directory."""
    env: Mapping[str, str]
    """Their environment, with `PATH`, `HOME` and `TMPDIR`."""
    inherit_env: bool = False
    """Lay `env` over this program's own environment, which in a pod is the image's."""
    hidden: tuple[str, ...] = ("/run/jr2",)
    """Neither read nor written: the control path, the settings and the conversations."""
    required: bool = True
    """Whether to refuse to run where the kernel has no Landlock."""

    def environment(self, access: Access = "write") -> dict[str, str]:
        env = {**os.environ, **self.env} if self.inherit_env else dict(self.env)
        if access == "read":
            # A reader that could write the writers' home could plant a start-up file there for them to run.
            env["HOME"] = os.path.join(env.get("TMPDIR", "/tmp"), "reader-home")
            env["GIT_OPTIONAL_LOCKS"] = "0"
        return env

    def command(self, argv: Sequence[str], access: Access = "write") -> list[str]:
        """`argv`, behind the step that confines it. Exit code 127 says that it could not be started."""
        home = self.environment().get("HOME")
        read_only = [self.work, *([home] if home else [])] if access == "read" else []
        return confined(argv, hidden=self.hidden, read_only=read_only, remount=read_only, required=self.required)


def confined(
    argv: Sequence[str],
    *,
    hidden: Sequence[str] = (),
    read_only: Sequence[str] = (),
    writable: Sequence[str] = (),
    remount: Sequence[str] = (),
    required: bool = True,
) -> list[str]:
    """`argv`, behind the step that confines it. The nearest listed ancestor of a path decides its access.

    What lies under no listed path is writable, so `hidden=["/"]` makes the other two lists an allow-list.
    """
    rules = {
        "hidden": hidden,
        "read_only": read_only,
        "writable": writable,
        "remount": remount,
        "required": required,
    }
    return [sys.executable, "-I", "-S", landlock.__file__, json.dumps(rules), *argv]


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
