"""Who commits a copy, and the key that signs it."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_harness.protocol.git_remote import write_key
from jr2_harness.protocol.push import PushCredential
from jr2_harness.serving import short_path

from ..checkout import GitFailed
from ..vault import Vault
from .repository import Repository


@dataclass(frozen=True, slots=True)
class CommitSigner:
    """The options and environment with which `commit-tree` commits."""

    options: tuple[str, ...]
    env: Mapping[str, str]


@asynccontextmanager
async def open_signer(
    vault: Vault, repository: Repository, credential: PushCredential, private: Path, *, sign: bool
) -> AsyncIterator[CommitSigner]:
    identity = credential.signer if sign else credential.committer or credential.signer
    assert identity is not None  # the Orchestrator has refused such a push
    env = {"GIT_COMMITTER_NAME": identity[0], "GIT_COMMITTER_EMAIL": identity[1]}
    if not sign:
        yield CommitSigner(("commit-tree",), env)
        return
    key = write_key(private / "signing-key", credential.signing_key or "")
    if credential.signing_format == "ssh":
        yield CommitSigner(("-c", "gpg.format=ssh", "commit-tree", f"-S{key}"), env | {"TMPDIR": str(private)})
        return
    async with vault.alone(), _open_keyring(repository, private, key) as (home, fingerprint):
        yield CommitSigner(("commit-tree", f"-S{fingerprint}"), env | home)


@asynccontextmanager
async def _open_keyring(repository: Repository, private: Path, key: Path) -> AsyncIterator[tuple[dict[str, str], str]]:
    home = private / "gnupg"
    home.mkdir(0o700)
    (home / "gpg.conf").write_text("batch\npinentry-mode error\n")
    # The agent's sockets go in its home, whose own path may be too long for a socket.
    with short_path(home / "S.gpg-agent.browser") as socket:
        env = {"GNUPGHOME": os.path.dirname(socket).replace("/proc/self/", f"/proc/{os.getpid()}/")}
        try:
            await repository.output("gpg", "--import", str(key), env=env)
            listing = await repository.output("gpg", "--list-secret-keys", "--with-colons", env=env)
            fingerprint = re.search(rb"^fpr:+([0-9A-F]+):", listing, re.MULTILINE)
            if fingerprint is None:
                raise GitFailed("gpg_key holds no secret key. Make it with gpg --armor --export-secret-keys")
            yield env, fingerprint[1].decode()
        finally:
            with trio.move_on_after(5, shield=True), suppress(GitFailed):
                await repository.run("gpgconf", "--kill", "gpg-agent", env=env)
