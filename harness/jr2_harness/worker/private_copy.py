"""A place where an Agent with `read` access can run tests, when the kernel gave it no overlay on the Worktrees."""

import os
import subprocess
from pathlib import Path

from .paths import Answer, Mistake


def make(work: str, device: int, cwd: str, copy: str) -> Answer:
    """Copy the Repo Slot that holds `cwd` into `copy`, and answer with the folder to work in.

    `device` is that of `work` as the Harness sees it. Another one here is the overlay's, and then `cwd` will do.
    """
    if os.stat(work).st_dev != device or not Path(cwd).is_relative_to(work):
        return {"text": cwd}
    inside = Path(cwd).relative_to(work)
    slot = Path(*inside.parts[:1])
    (Path(copy) / slot).mkdir(parents=True, exist_ok=True)
    copied = subprocess.run(["cp", "-a", f"{work / slot}/.", copy / slot], capture_output=True)
    if copied.returncode:
        raise Mistake(os.fsdecode(copied.stderr)[-500:].strip())
    # A Worktree and its clone name each other by absolute paths.
    for link in (*Path(copy).glob("*/*/.git"), *Path(copy).glob("*/*/.git/worktrees/*/gitdir")):
        if link.is_file():
            link.write_bytes(link.read_bytes().replace(os.fsencode(f"{work}/"), os.fsencode(f"{copy}/"), 1))
    return {"text": str(copy / inside)}
