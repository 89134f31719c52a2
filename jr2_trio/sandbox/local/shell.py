"""A person's shell in a local Sandbox. It sees what the Agent sees, since the Agent may have left traps."""

import os
import pty
import subprocess
import sys
from collections.abc import Sequence

from .view import View

_SHELL = ("/bin/sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi")


def run_shell(view: View, argv: Sequence[str]) -> int:
    """Run `argv`, or else a shell, on this process's streams. Returns its exit code."""
    attached = view.record.attached if view.record else None
    worktrees = list(attached.repos.values()) if attached else []
    cwd = worktrees[0] if len(worktrees) == 1 else view.inside("work")
    env = view.confinement().environment() | {"TERM": os.environ.get("TERM", "xterm")}
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    # The folder is entered inside, where a link in its place leads nowhere new.
    entered = ["/bin/sh", "-c", 'cd "$0"; exec "$@"', cwd, *(argv or _SHELL)]
    enclosed = view.enclosed(entered, writable=("work", "home", "tmp"), read_only=("proxy",), terminal=terminal)
    if not terminal:
        return subprocess.run(enclosed, env=env, check=False).returncode
    # It gets a terminal of its own: a process can type into the one that controls it.
    columns, rows = os.get_terminal_size()
    sized = ["/bin/sh", "-c", f'stty rows {rows} cols {columns}; exec "$@"', "sh"]
    clean = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
    return os.waitstatus_to_exitcode(pty.spawn([*sized, *clean, *enclosed]))
