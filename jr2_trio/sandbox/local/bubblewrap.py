"""What a process in a local Sandbox sees of the host: a list of what is let in, and nothing else."""

import glob
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jr2_harness.protocol import landlock
from jr2_trio.sandbox.port import SandboxError

from .seccomp import filter_for

USER_ID = 1000
HOME = "/home/jr2"
KIT = "/opt/jr2"
OWN_FOLDERS = ("/work", "/repos", "/run", "/proc", "/dev", HOME, KIT)
"""Where a Sandbox mounts its own, so nothing of the host's can be there."""

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# The rest of /etc can hold keys, and a Sandbox that root starts could read them all.
_ETC = (
    *(
        "alternatives",
        "ld.so.*",
        "localtime",
        "timezone",
        "os-release",
        "debian_version",
        "protocols",
        "services",
    ),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("mime.types", "fonts", "terminfo", "java*", "python3*", "perl", "R"),
)
_NAME_SERVICE = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/gai.conf")
ALTERNATIVE = "To run Agents with all of your own access instead, use `jr2 serve --no-isolation`."

Mounts = Mapping[str, Path]
"""Host paths, by where they appear."""


def program() -> str:
    """Raises `SandboxError` where Sandboxes cannot be isolated."""
    if sys.platform != "linux":
        raise SandboxError(f"a Workspace is isolated only on Linux. Use `jr2 up` and a cluster. {ALTERNATIVE}")
    if (found := shutil.which("bwrap")) is None:
        raise SandboxError(
            "a Workspace needs bubblewrap: `sudo apt install bubblewrap`, or `sudo dnf install bubblewrap`. "
            + ALTERNATIVE
        )
    if not landlock.abi():
        raise SandboxError(f"a Workspace needs Landlock: Linux 5.19 or newer, with it enabled. {ALTERNATIVE}")
    if landlock.abi() < 2:
        raise SandboxError(
            "a Workspace needs Linux 5.19 or newer. This kernel's Landlock lets no file move to another folder, "
            f"which breaks git and package managers. {ALTERNATIVE}"
        )
    return found


def system_call_filter() -> bytes:
    if (found := filter_for(platform.machine())) is None:
        raise SandboxError(f"jr2 has no seccomp filter for a {platform.machine()} processor. {ALTERNATIVE}")
    return found


def isolation_problem() -> str | None:
    """Why no Sandbox can start here. Only a trial shows whether this machine lets bubblewrap make its namespaces."""
    try:
        system_call_filter()
        argv = [*sandboxed(read_only={}, writable={}, private=(), seccomp=None), "/bin/sh", "-c", "true"]
    except SandboxError as error:
        return str(error)
    trial = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    return f"bubblewrap cannot make a Sandbox. {explained(trial.stderr.strip())}" if trial.returncode else None


def explained(words: str) -> str:
    """A failed start's last words, with the usual remedy if they are bubblewrap's."""
    if "bwrap:" in words and ("namespace" in words or "Permission denied" in words or "not permitted" in words):
        return (
            f"{words}. bubblewrap needs unprivileged user namespaces, which containers and AppArmor "
            f"often deny. {ALTERNATIVE}"
        )
    return words


def sandboxed(
    *,
    read_only: Mounts,
    writable: Mounts,
    private: Iterable[Path],
    seccomp: Path | None,
    network: bool = False,
    terminal: bool = False,
    cwd: str = "/",
) -> list[str]:
    """The words to put before a command. A `private` folder is blanked out if a mount would show it."""
    argv = [program()]
    if seccomp is not None:  # bubblewrap takes its filter only as a descriptor, which a shell opens on the way.
        argv = ["/bin/sh", "-c", 'exec "$@" 9<"$0"', str(seccomp), *argv, "--seccomp", "9"]
    argv += ["--die-with-parent", "--cap-drop", "ALL", "--unshare-all", "--unshare-user"]
    argv += ["--uid", str(USER_ID), "--gid", str(USER_ID), "--hostname", "sandbox"]
    argv += ["--share-net"] if network else []
    argv += [] if terminal else ["--new-session"]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"]
    shown = {path: Path(path) for path in _SYSTEM if os.path.isdir(path) and not os.path.islink(path)}
    shown |= {path: Path(path) for pattern in _ETC for path in glob.glob(f"/etc/{pattern}") if os.path.exists(path)}
    shown |= read_only
    if network:
        shown |= {path: Path(path) for path in _NAME_SERVICE if os.path.exists(path)}
    for path in filter(os.path.islink, _SYSTEM):
        argv += ["--symlink", os.readlink(path), path]
    mounts = [(inside, ["--ro-bind", str(outside), inside]) for inside, outside in shown.items()]
    mounts += [(inside, ["--bind", str(outside), inside]) for inside, outside in writable.items()]
    mounts += [(inside, ["--tmpfs", inside]) for inside in _exposed(list(private), shown)]
    mounts += [] if "/tmp" in writable else [("/tmp", ["--tmpfs", "/tmp"])]
    # A mount covers whatever was mounted below it before.
    for _, words in sorted(mounts, key=lambda mount: Path(mount[0]).parts):
        argv += words
    return [*argv, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", cwd, "--"]


def _exposed(private: Sequence[Path], shown: Mounts) -> set[str]:
    folders = [path.resolve() for path in private if path.is_dir()]
    sources = {inside: Path(os.path.realpath(outside)).parts for inside, outside in shown.items()}
    found = {
        Path(inside, *folder.parts[len(source) :])
        for inside, source in sources.items()
        for folder in folders
        if folder.parts[: len(source)] == source
    }
    return {str(path) for path in found if found.isdisjoint(path.parents)}
