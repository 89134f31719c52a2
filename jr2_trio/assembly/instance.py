"""Finding an Instance. Every command does this, so it imports nothing that is slow."""

from pathlib import Path

from jr2_trio.wire.errors import LoadError

CONFIG_FILE = "jr2_config.py"
STATE_MARKER = "assemblies/.jr2"
"""Marks a state folder, which `--state` may have put inside the Instance under any name."""


def find_instance(start: Path | None = None) -> Path:
    """The nearest folder, from `start` or the working folder upward, that holds `jr2_config.py`."""
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if (folder / CONFIG_FILE).is_file():
            return folder
    raise LoadError(
        f"there is no {CONFIG_FILE} in {start} or above it. Go to an Instance, or make one with `jr2 init`."
    )
