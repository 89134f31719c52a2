"""Carrying a home folder that is part of the image from one pod to the next.

Only the running image knows where its home is, so no volume can be mounted there. Instead, what has changed in it is
archived on the volume when the Harness ends, and unpacked before the next one starts.
"""

import os
import tarfile
from pathlib import Path


def restore(home: Path, archive: Path) -> None:
    if archive.exists():
        with tarfile.open(archive, errorlevel=0) as saved:
            # `save` wrote it, where no Agent can, and a virtual environment needs its absolute links.
            saved.extraction_filter = lambda member, path: member
            saved.extractall(home)


def save(home: Path, archive: Path, *, since: float) -> None:
    """`since` is a time from before `restore`. Nothing else may be running, and a save that is cut changes nothing."""
    unfinished = archive.with_suffix(".new")
    with unfinished.open("wb") as file:
        with tarfile.open(fileobj=file, mode="w") as saved:
            for folder, folders, files in os.walk(home):
                for path in (Path(folder, name) for name in (*folders, *files)):
                    if path.lstat().st_ctime >= since and os.access(path, os.R_OK, follow_symlinks=False):
                        saved.add(path, path.relative_to(home), recursive=False)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(archive)
