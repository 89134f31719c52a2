"""Writes that outlast a power cut. Each function blocks until the disk has the data."""

import os
import uuid
from pathlib import Path

SCRATCH = ".staging-"
"""How the name of an unfinished file starts. One that a crash left behind may be deleted."""


def sync(*paths: Path) -> None:
    """Return once each file's content, or folder's list of names, is on disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_file(path: Path, text: str) -> None:
    """Write a file that only its owner can read, so that a crash leaves the old text or the new."""
    scratch = path.with_name(f"{SCRATCH}{uuid.uuid4().hex}")
    scratch.touch(0o600, exist_ok=False)
    scratch.write_bytes(text.encode())
    sync(scratch)
    scratch.replace(path)
    sync(path.parent)
