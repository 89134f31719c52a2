"""`jr2 ls`, `logs`, `rm`, `ssh` and `gc`, on a state folder. They need no running Orchestrator."""

import os
import pty
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.durations import seconds
from jr2_trio.sandbox.port import SandboxInfo
from jr2_trio.wire.errors import NotFound

from . import upkeep
from .folders import folder_of
from .repos import evict
from .view import View

_SHELL = ("/bin/sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi")


@dataclass(frozen=True, slots=True)
class LocalWorkspaces:
    state: Path
    instance: Path
    config: Callable[[], Config]
    """Read only when needed, so that a broken Config stops neither `ls` nor `rm`."""
    say: Callable[[str], None]

    async def listing(self) -> Sequence[SandboxInfo]:
        return upkeep.listing(self.state)

    async def remove(self, name: str) -> None:
        if not (folder := folder_of(self.state, name)).path.is_dir():
            raise NotFound(f"there is no Workspace {name}. Give its whole name; `jr2 ls` lists them")
        await upkeep.remove(folder)

    async def show_log(self, name: str, show: Callable[[str], None], *, follow: bool) -> None:
        folder = folder_of(self.state, name)
        offsets = dict.fromkeys(("custodian", "effector", "harness"), 0)
        while True:
            for program, offset in offsets.items():
                lines, offsets[program] = upkeep.log_lines(folder, program, offset)
                for line in lines:
                    show(line)
            if not follow or not folder.exists():
                return
            await trio.sleep(0.25)

    async def shell(self, name: str, argv: Sequence[str]) -> int:
        folder = folder_of(self.state, name)
        view = View(self.state, self.instance, self.config(), folder, folder.read())
        if not view.isolated:
            self.say(f"warning: {name} was made with --no-isolation, so what its Agent left runs with your own access")
        return _run_shell(view, argv)

    async def collect_garbage(self, *, repo_ttl: float, dry_run: bool) -> bool:
        verb = "would delete" if dry_run else "deleted"
        expired = upkeep.expired(self.state, seconds(self.config().sandbox.keep_for))
        for folder in expired:
            if not dry_run:
                await upkeep.remove(folder)
            self.say(f"{verb} the Workspace {folder.path.name}")
        unused = upkeep.unused_repos(self.state, repo_ttl)
        for repo in unused:
            if not dry_run:
                evict(self.state, repo.key)
            self.say(f"{verb} the cache of {repo.identity}")
        if not dry_run:
            upkeep.remove_rubbish(self.state)
        if not expired and not unused:
            self.say("nothing to delete")
        return True


def _run_shell(view: View, argv: Sequence[str]) -> int:
    """A person's shell sees only what the Agent sees, since the Agent may have left traps."""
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
