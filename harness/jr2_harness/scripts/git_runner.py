"""Running git for a capture, with none of the system's, the user's or the Agent's environment."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

ENV = {
    "PATH": os.environ.get("PATH", os.defpath),
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_REPLACE_OBJECTS": "1",
}


class CaptureFailed(Exception):
    """The message says why."""


class GitRunner:
    """git, with these variables."""

    def __init__(self, cwd: Path | str = "/", **env: Path | str) -> None:
        self.cwd, self.env = cwd, {name: str(value) for name, value in env.items()}

    def but(self, cwd: Path | None = None, **env: Path | str) -> GitRunner:
        return GitRunner(cwd or self.cwd, **{**self.env, **env})

    def output(self, *arguments: str, stdin: bytes = b"", may_fail: bool = False) -> bytes:
        done = subprocess.run(["git", *arguments], cwd=self.cwd, env=ENV | self.env, input=stdin, capture_output=True)
        if done.returncode and not may_fail:
            raise CaptureFailed(
                " ".join(done.stderr.decode(errors="replace").split())[-500:] or f"git {arguments[0]} failed"
            )
        return b"" if done.returncode else done.stdout

    def lines(self, *arguments: str, stdin: Iterable[str] = (), may_fail: bool = False) -> list[str]:
        given = "".join(f"{line}\n" for line in stdin).encode()
        return self.output(*arguments, stdin=given, may_fail=may_fail).decode(errors="replace").split("\n")[:-1]

    def first(self, *arguments: str) -> str | None:
        return next(iter(self.lines(*arguments, may_fail=True)), None)

    def commit(self, name: str) -> str | None:
        return self.first("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
