"""How git is run to talk to a remote, for a Repo's cache and for a push.

git reads none of the user's configuration, never prompts, and gets no token in its arguments or on disk.
"""

import contextlib
import os
import shlex
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess
from urllib.parse import urlsplit

import trio

_INHERITED = ("PATH", "TMPDIR", "SSL_CERT_FILE", "GIT_SSL_CAINFO", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY")
_TOKEN_HELPER = '!f() { test "$1" = get && printf "username=%s\\npassword=%s\\n" "$JR2_USER" "$JR2_TOKEN"; }; f'


@dataclass(frozen=True, slots=True)
class Remote:
    """A url, and the values that open it."""

    url: str
    token: str | None = field(default=None, repr=False)
    username: str = "x-access-token"
    ssh_key: str | None = field(default=None, repr=False)
    """The private key's text."""
    known_hosts: str | None = None
    """The text of a known_hosts file. With it, the host's key is checked strictly."""
    seen_hosts: Path | None = None
    """Otherwise, the file that remembers each host's key from its first use. With neither, no host passes."""
    users_hosts: Path | None = None
    """Beside `seen_hosts`, a known_hosts file that is only read."""
    ca_bundle: Path | None = None
    """The roots to trust, in place of the system's."""


def plain_environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    return env | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
    }


def remote_environment(remote: Remote, private: Path) -> dict[str, str]:
    """ssh takes a key only as a file, which is put in the folder `private`. The caller removes that."""
    env = plain_environment() | {"GIT_SSH_COMMAND": _ssh_command(remote, private), "GIT_SSH_VARIANT": "ssh"}
    if remote.ca_bundle is not None:
        env["GIT_SSL_CAINFO"] = str(remote.ca_bundle)
    if remote.token:
        # The helper answers for this origin alone, so a redirect to another gets no token.
        url = urlsplit(remote.url)
        env |= {
            "JR2_USER": remote.username,
            "JR2_TOKEN": remote.token,
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"credential.{url.scheme}://{url.netloc.rpartition('@')[2]}.helper",
            "GIT_CONFIG_VALUE_0": _TOKEN_HELPER,
        }
    return env


def lfs_options(url: str, server: str | None) -> list[str]:
    """The options of git that aim git-lfs, as `origin`, at a Repo's LFS server; by default, the one below `url`."""
    settings = {"remote.origin.url": f"file://{url}" if url.startswith("/") else url, "lfs.locksverify": "false"}
    settings |= {"lfs.url": server} if server else {}
    return [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]


async def run_with_children(
    argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], stdin: bytes = b"", pass_fds: Sequence[int] = ()
) -> CompletedProcess[bytes]:
    """Run it to its end, whatever its exit code. Cancelling kills what it has started too, such as ssh."""

    async def kill(process: trio.Process) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    return await trio.run_process(
        argv,
        cwd=cwd,
        env=env,
        stdin=stdin,
        pass_fds=pass_fds,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
        start_new_session=True,
        deliver_cancel=kill,
    )


def write_key(path: Path, key: str) -> Path:
    """As ssh wants it: private, with plain line ends, and a last one."""
    path.touch(0o600)
    path.write_text("\n".join(key.splitlines()) + "\n")
    return path


def _ssh_command(remote: Remote, private: Path) -> str:
    first_use = remote.seen_hosts if not remote.known_hosts else None
    hosts = first_use or write_key(private / "known_hosts", remote.known_hosts or "")
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": "30",
        "LogLevel": "ERROR",
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "IdentityFile": _quoted(write_key(private / "identity", remote.ssh_key)) if remote.ssh_key else "none",
        "GlobalKnownHostsFile": f'"{(first_use and remote.users_hosts) or os.devnull}"',
        "UserKnownHostsFile": _quoted(hosts),
        "StrictHostKeyChecking": "accept-new" if first_use else "yes",
    }
    return shlex.join(["ssh", "-F", os.devnull, *(f"-o{name}={value}" for name, value in options.items())])


def _quoted(path: Path) -> str:
    return '"{}"'.format(str(path).replace("%", "%%"))
