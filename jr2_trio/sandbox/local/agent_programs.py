"""Finding an Agent's program on this machine, and what a Sandbox must see of it.

Only the program's own files are let in, read-only and at a path of jr2's choosing: an npm package with the Node
that runs it, or else the one file.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jr2_harness.protocol.agent_programs import KNOWN_PROGRAMS, LEAST_NODE, install_advice, title_of
from jr2_harness.protocol.turns import AgentProgram
from jr2_trio.authoring.agents import Agent

from .bubblewrap import Mounts

_MOUNTED_UNDER = "/opt/jr2-programs"
_IN_EVERY_SANDBOX = ("python", "python3")
_NODE_SHEBANG = re.compile(rb"#!.*\bnode\b")


@dataclass(frozen=True, slots=True)
class InstalledProgram:
    argv: tuple[str, ...]
    """What takes the place of the command's first word in a Sandbox."""
    mounts: Mounts


def find_installed(command: str, sandbox_path: str) -> InstalledProgram | None:
    """None if the Sandbox is left to find it: on `sandbox_path`, in its Worktree, or nowhere."""
    if command in _IN_EVERY_SANDBOX or _is_in_worktree(command) or (found := shutil.which(command)) is None:
        return None
    file = Path(found).resolve()
    root = next((folder for folder in reversed(file.parents) if folder.name == "node_modules"), file)
    if root is file and "/" not in command and shutil.which(command, path=sandbox_path):
        return None
    inside = _mount_point(root)
    entry = str(inside / file.relative_to(root))
    if (node := _node_for(Path(found))) is None:
        return InstalledProgram((entry,), {str(inside): root})
    runtime = _node_in_sandbox(node)
    return InstalledProgram((*runtime.argv, entry), {str(inside): root, **runtime.mounts})


def missing_program_warnings(agents: Iterable[Agent], added_folders: Sequence[Path]) -> Iterator[str]:
    for agent in agents:
        if agent.program and (problem := program_problem(agent.program.spec, added_folders)):
            yield f"Agent {agent.name}: {problem}"


def program_problem(program: AgentProgram, added_folders: Sequence[Path] = ()) -> str | None:
    """Why it could not start in a local Sandbox, and the remedy."""
    command = program.command[0]
    if command in _IN_EVERY_SANDBOX or _is_in_worktree(command):
        return None
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), *(str(folder / "bin") for folder in added_folders)])
    if (found := shutil.which(command, path=path)) is None:
        return f"{title_of(program)} is not installed here. {install_advice(program)}"
    if program.kind in KNOWN_PROGRAMS and _is_for_node(Path(found)):
        node = _node_for(Path(found))
        if node is None or _major_version(node) < LEAST_NODE:
            has = "none is on PATH" if node is None else f"{node} is older"
            return f"{title_of(program)} needs Node {LEAST_NODE} or newer, and {has}."
    return None


def _is_in_worktree(command: str) -> bool:
    return "/" in command and not command.startswith("/")


def _is_for_node(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            return _NODE_SHEBANG.match(opened.readline(200)) is not None
    except OSError:
        return False


def _node_for(command: Path) -> Path | None:
    """A version manager keeps each Node beside the commands that were installed for it."""
    if not _is_for_node(command):
        return None
    found = shutil.which("node", path=command.parent) or shutil.which("node")
    return Path(found).resolve() if found else None


def _node_in_sandbox(node: Path) -> InstalledProgram:
    if node.is_relative_to("/usr"):
        return InstalledProgram((str(node),), {})
    prefix, libraries = _mount_point(node), node.parent.with_name("lib")
    mounts = {str(prefix / "bin/node"): node}
    if any(libraries.glob("libnode.so*")):  # a build that loads its libraries from ../lib
        mounts[str(prefix / "lib")] = libraries
    return InstalledProgram((str(prefix / "bin/node"),), mounts)


def _mount_point(path: Path) -> Path:
    return Path(_MOUNTED_UNDER, hashlib.sha256(os.fsencode(path)).hexdigest()[:12], path.name)


def _major_version(node: Path) -> int:
    try:
        printed = subprocess.run([node, "--version"], capture_output=True, timeout=30, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    found = re.match(rb"v(\d+)", printed)
    return int(found[1]) if found else 0
