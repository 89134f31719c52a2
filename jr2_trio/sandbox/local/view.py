"""A Sandbox's folder as its processes see it: their paths, their environment and their bubblewrap."""

import os
import resource
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jr2_harness.protocol.confinement import Confinement, SizeLimits
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.config.section import located
from jr2_trio.sandbox import custody
from jr2_trio.sandbox.port import SandboxError, SandboxSpec
from jr2_trio.sandbox.specs import base_environment, harness_share

from .agent_programs import InstalledProgram, find_installed
from .bubblewrap import HOME, KIT, OWN_FOLDERS, Mounts, sandboxed
from .folders import Folder, SandboxRecord
from .kit import FILTER, PYTHON, kit_mounts

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_SHARE_OF_USERS_PROCESSES = 3
_OWN_PROCESSES = 32
"""Room for the Harness's threads, so that it sees the limit passed before the kernel refuses a fork."""
_INSIDE = {
    "work": "/work",
    "home": HOME,
    "tmp": "/tmp",
    "run": "/run/jr2",
    "proxy": "/run/custodian",
    "effector": "/run/effector",
    "capture": "/run/capture",
}


@dataclass(frozen=True, slots=True)
class View:
    """With no record, the folder is that of the Instance's own programs."""

    state: Path
    instance: Path
    config: Config
    folder: Folder
    record: SandboxRecord | None = None

    @property
    def spec(self) -> SandboxSpec | None:
        return self.record.spec if self.record else None

    @property
    def isolated(self) -> bool:
        return self.record is not None and self.record.isolated

    def inside(self, part: str) -> str:
        return _INSIDE[part] if self.isolated else str(self.folder / part)

    @property
    def repos(self) -> str:
        return "/repos" if self.isolated else str(self.state / "repos")

    @property
    def proxy(self) -> str:
        return f"unix:{self.inside('proxy')}/proxy.sock"

    def python(self, module: str, *arguments: str) -> list[str]:
        """Start one of jr2's programs so that it loads nothing from a folder that an Agent can write."""
        return [PYTHON, "-I", "-m", module, *arguments] if self.isolated else host_python(module, *arguments)

    def tools(self) -> dict[str, Path]:
        """The folders that the Config adds. Each keeps its path."""
        folders = [located(path, self.instance) for path in self.config.sandbox.read_only]
        for folder in folders:
            if not folder.exists():
                raise SandboxError(f"Sandbox.read_only names {folder}, which does not exist.")
            for own in (*OWN_FOLDERS, "/tmp"):
                if Path(own).is_relative_to(folder) or (own != "/tmp" and folder.is_relative_to(own)):
                    raise SandboxError(f"Sandbox.read_only names {folder}, but a Sandbox has its own {own}.")
        return {os.path.normpath(folder): folder for folder in folders}

    def installed_programs(self) -> dict[str, InstalledProgram]:
        """The Agents' programs that have to be let in, by command."""
        commands = self.spec.programs if self.spec and self.isolated else ()
        return {command: found for command in commands if (found := find_installed(command, self.path()))}

    def path(self) -> str:
        if not self.isolated:
            return os.environ.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)
        added = [f"{tool}/bin" for tool in self.tools() if os.path.isdir(f"{tool}/bin")]
        return os.pathsep.join([*added, *_SYSTEM_PATH, f"{KIT}/bin"])

    def program_environment(self) -> dict[str, str]:
        if self.spec is None:
            return host_environment()
        return ({"LANG": "C.UTF-8"} if self.isolated else host_environment()) | {"PATH": self.path()}

    def interpreter_folders(self) -> list[str]:
        return [KIT, sys.base_prefix] if self.isolated else [sys.prefix, sys.base_prefix]

    def confinement(self) -> Confinement:
        assert self.spec is not None
        env = {
            "PATH": self.path(),
            "HOME": self.inside("home"),
            "TMPDIR": self.inside("tmp"),
            "LANG": "C.UTF-8",
        }
        env |= {"USER": "jr2", **base_environment(harness_share(self.spec.size, None))}
        env |= custody.agent_environment(self.config, self.spec.secrets, f"{self.inside('proxy')}/ca-bundle.pem")
        return Confinement(
            work=self.inside("work"),
            repos=self.repos,
            env=env,
            hidden=(self.inside("run"),),
            required=self.isolated,
            most_processes=self._processes() + _OWN_PROCESSES if self.isolated else None,
        )

    def limits(self, *folders: str) -> SizeLimits | None:
        """For a program that can write these folders. With no pid namespace, nothing can be limited."""
        if self.spec is None or not self.isolated:
            return None
        size = self.spec.size
        memory = harness_share(size, None).memory
        return SizeLimits(memory=memory, processes=self._processes(), disk=size.disk, folders=folders)

    def _processes(self) -> int:
        """The user's own limit is shared with the Orchestrator and every other Sandbox, so none gets most of it."""
        assert self.spec is not None
        allowed, stated = resource.getrlimit(resource.RLIMIT_NPROC)[0], self.spec.size.processes
        return stated if allowed == resource.RLIM_INFINITY else min(stated, allowed // _SHARE_OF_USERS_PROCESSES)

    def enclosed(
        self,
        argv: Sequence[str],
        *,
        writable: Sequence[str],
        read_only: Sequence[str] = (),
        origins: Mounts | None = None,
        network: bool = False,
        terminal: bool = False,
        cwd: str = "/",
    ) -> list[str]:
        """`argv` under bubblewrap, with these parts of the folder. Without `tmp` it gets an empty one."""
        if self.spec is None or not self.isolated:
            return list(argv)
        caches = {f"/repos/{repo.key}": self.state / "repos" / repo.key for repo in self.spec.repos}
        programs = {inside: path for each in self.installed_programs().values() for inside, path in each.mounts.items()}
        kit = kit_mounts(self.state)
        prefix = sandboxed(
            read_only={**kit, **self.tools(), **programs, **caches, **self._parts(read_only)},
            writable={**self._parts(writable), **(origins or {})},
            private=(self.state, self.instance, Path(os.path.expanduser("~"))),
            seccomp=kit[KIT] / FILTER,
            network=network,
            terminal=terminal,
            cwd=cwd,
        )
        return [*prefix, *argv]

    def _parts(self, parts: Sequence[str]) -> Mapping[str, Path]:
        return {_INSIDE[part]: self.folder / part for part in parts}


def host_python(module: str, *arguments: str) -> list[str]:
    # `-I` would also hide a jr2 that was installed with `pip install --user`.
    return [sys.executable, "-P", "-m", module, *arguments]


def host_environment() -> dict[str, str]:
    """Enough for this interpreter to start and to find its packages and roots, and no more."""
    kept = (
        "PATH",
        "HOME",
        "PYTHONPATH",
        "PYTHONUSERBASE",
        "LD_LIBRARY_PATH",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
    )
    return {name: os.environ[name] for name in kept if name in os.environ} | {"LANG": "C.UTF-8"}
