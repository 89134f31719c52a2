"""Run a command as `nobody`, for tests that root starts: `python ordinary_user.py COMMAND...`

This interpreter may be installed under root's home. If so, the command gets a mount namespace of its own, in
which that folder holds the interpreter and nothing else.
"""

import os
import shlex
import sys
from pathlib import Path

NOBODY = 65534


def _mounts():
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parent.parent)}
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    shown = sorted(path for path in needed if closed & set(path.parents))
    for descriptor, path in enumerate(shown, 3):
        yield f"exec {descriptor}<{shlex.quote(str(path))}"
    for folder in closed:
        if not closed & set(folder.parents):
            yield shlex.join(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", str(folder)])
    for descriptor, path in enumerate(shown, 3):
        yield shlex.join(["mkdir", "-p", str(path)])
        yield shlex.join(["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{descriptor}", str(path)])
        yield f"exec {descriptor}<&-"


if __name__ == "__main__":
    script = " && ".join([*_mounts(), f'exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@"'])
    os.execvp("unshare", ["unshare", "--mount", "sh", "-c", script, "sh", *sys.argv[1:]])
