"""Noticing that the code in the working folder is not what its `jr2 serve` would run."""

from pathlib import Path

from jr2_trio.assembly.folder import AssemblyFolder
from jr2_trio.assembly.staging import own_files

from .address import live_address
from .environment import enclosing_instance
from .terminal import say


def warn_of_unpublished_code(url: str) -> None:
    """Say so if `url` is this Instance's own Orchestrator, and a Python file has been saved since it published."""
    root = enclosing_instance()
    address = live_address(root) if root else None
    if root is None or address is None or address.url != url:
        return
    assemblies = AssemblyFolder(Path(address.state))
    if (current := assemblies.current()) and (path := _first_difference(root, assemblies.tree(current))):
        say(f"warning: {path} is not published as it is now. Restart `jr2 serve`; with --reload it follows your edits")


def _first_difference(root: Path, published: Path) -> str | None:
    sources = (path for path, _ in own_files(root) if path.endswith(".py") and not path.startswith("tests/"))
    return next((path for path in sorted(sources) if _content(root / path) != _content(published / path)), None)


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None
