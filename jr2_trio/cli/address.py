"""Where an Instance's local Orchestrator listens: `.jr2/address.json`.

The Orchestrator holds a lock on the file for as long as it lives. So a file left by a killed one is never
believed, and the token is never sent to whatever has taken its port since.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    token: str = field(repr=False)
    state: str
    """The state folder."""
    pid: int = field(default_factory=os.getpid)


def _path(root: Path) -> Path:
    return root / ".jr2" / "address.json"


@contextmanager
def record_address(root: Path, address: Address) -> Iterator[None]:
    path = _path(root)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(asdict(address), file)
        file.flush()
        Path(file.name).replace(path)
        try:
            yield
        finally:
            # An Orchestrator on another state folder may have recorded its own address since.
            with suppress(FileNotFoundError):
                if os.path.samestat(path.stat(), os.fstat(file.fileno())):
                    path.unlink()


def live_address(root: Path) -> Address | None:
    """The address of the Orchestrator that serves this Instance now, if one does."""
    try:
        file = _path(root).open()
    except FileNotFoundError:
        return None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Address(**json.load(file))
        return None
