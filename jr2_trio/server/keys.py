"""The secrets that an Orchestrator mints for itself, once, and keeps in its state folder."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from jr2_harness.protocol.disk import sync
from jr2_trio.wire.errors import Jr2Error

SHORTEST_TOKEN = 16


def signing_key(state: Path) -> bytes:
    """What the tokens of Sandboxes and their programs are derived from."""
    return minted(state / "signing-key").encode()


def minted(path: Path) -> str:
    """The secret in this file, which is made, readable by its owner alone, if it is not there."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
            file.write(secrets.token_hex(32))
            file.flush()
            os.fsync(file.fileno())
            # A link is whole or absent, and never replaces the secret of a process that was first.
            with contextlib.suppress(FileExistsError):
                os.link(file.name, path)
        sync(path.parent)
    return checked_token(path.read_text(errors="replace"), str(path))


def checked_token(token: str, source: str) -> str:
    token = token.strip()
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()) or " " in token:
        raise Jr2Error(
            f"{source} must be at least {SHORTEST_TOKEN} ASCII characters, with no spaces. "
            "`openssl rand -hex 32` makes a good one"
        )
    return token
