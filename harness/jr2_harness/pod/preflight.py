"""Runs in the Sandbox Image before the Harness does, and says what the image or the node lacks."""

import os
import shutil
import sys
from collections.abc import Iterator

from jr2_harness.protocol import landlock
from jr2_harness.protocol.pod import EGRESS_GROUP


def problems() -> Iterator[str]:
    if shutil.which("git") is None:
        yield "the image has no git on its PATH. Install it in the Dockerfile."
    home = os.environ.get("HOME", "/")
    if not os.access(home, os.W_OK):
        yield f"HOME ({home}) is not writable by user {os.getuid()}. Make it so, or set ENV HOME to a folder that is."
    if os.path.isdir("/work") and os.listdir("/work"):
        yield "the image has files in /work, which the Worktrees would hide. Move them elsewhere."
    if os.getgid() == EGRESS_GROUP:
        yield f"the image's USER has the group {EGRESS_GROUP}, which may pass the egress fence. Give it another."
    if landlock.abi() < 2:
        yield "the node's kernel lacks the Landlock of Linux 5.19 and up, and nothing runs unconfined."


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
