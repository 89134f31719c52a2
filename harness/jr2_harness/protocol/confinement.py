"""What the processes of an Agent may reach and use, and the command line that holds them to it."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from . import landlock

Access = Literal["write", "read"]


class Confinement(BaseModel):
    """What an Agent's processes may reach. The back end puts it in the Harness's settings."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    work: str = "/work"
    """The folder of the Worktrees, and the default working directory."""
    repos: str = "/repos"
    """The folder of the Repos' caches, which no Agent can write."""
    env: Mapping[str, str]
    """Their environment, with `PATH`, `HOME` and `TMPDIR`."""
    inherit_env: bool = False
    """Lay `env` over this program's own environment, which in a pod is the image's."""
    hidden: tuple[str, ...] = ("/run/jr2",)
    """Neither read nor written: the control path, the settings and the conversations."""
    writable: tuple[str, ...] = ()
    """Folders inside hidden ones that these processes may use all the same."""
    required: bool = True
    """Whether to refuse to run where the kernel has no Landlock."""
    most_processes: int | None = None
    """Past this, a fork fails. Only for a user namespace of its own, or the kernel counts other Sandboxes' too."""

    def environment(self, access: Access = "write") -> dict[str, str]:
        env = {**os.environ, **self.env} if self.inherit_env else dict(self.env)
        if access == "read":
            # A reader that could write the writers' home could plant a start-up file there for them to run.
            env["HOME"] = os.path.join(env.get("TMPDIR", "/tmp"), "reader-home")
            env["GIT_OPTIONAL_LOCKS"] = "0"
        return env

    def command(self, argv: Sequence[str], access: Access = "write", *, overlay: str | None = None) -> list[str]:
        """`argv`, behind the step that confines it. Exit code 127 says that it could not be started.

        `overlay` is a hidden folder with `upper` and `work` in it. Where the kernel allows, a reader may then write
        in the Worktrees, and its changes go there.
        """
        home = self.environment().get("HOME")
        read_only = [self.work, *([home] if home else [])] if access == "read" else []
        return confined(
            argv,
            hidden=self.hidden,
            read_only=read_only,
            writable=self.writable,
            remount=read_only,
            overlay=(self.work, overlay) if overlay else None,
            required=self.required,
            most_processes=self.most_processes,
        )


def confined(
    argv: Sequence[str],
    *,
    hidden: Sequence[str] = (),
    read_only: Sequence[str] = (),
    writable: Sequence[str] = (),
    remount: Sequence[str] = (),
    overlay: tuple[str, str] | None = None,
    required: bool = True,
    most_processes: int | None = None,
) -> list[str]:
    """`argv`, behind the step that confines it. The nearest listed ancestor of a path decides its access.

    What lies under no listed path is writable, so `hidden=["/"]` makes the other two lists an allow-list.
    """
    rules = {
        "hidden": hidden,
        "read_only": read_only,
        "writable": writable,
        "remount": remount,
        "overlay": overlay,
        "required": required,
        "most_processes": most_processes,
    }
    return [sys.executable, "-I", "-S", landlock.__file__, json.dumps(rules), *argv]


class SizeLimits(BaseModel):
    """Only for a Harness with a pid namespace of its own: it kills every other process that it sees."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    memory: int
    processes: int
    """Threads count, as they do for the kernel."""
    disk: int
    folders: tuple[str, ...]
    """All that the Agent can write. They hold at most `disk` bytes."""
    cgroup: str | None = None
    """The cgroup v2 folder that holds just this Harness and its processes. Without one, `/proc` is summed."""
