"""Git LFS pointers, and taking their objects from a store that an Agent can write."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from jr2_harness.protocol.contents import LargeFile, Member

LONGEST_POINTER = 1024
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)\n"
)


def pointed_to(content: bytes, member: Member) -> LargeFile | None:
    pointer = _POINTER.fullmatch(content)
    return LargeFile(cache=member.cache, oid=pointer[1].decode(), size=int(pointer[2])) if pointer else None


def copy_checked(file: LargeFile, git_folders: Iterable[Path], target: Path) -> bool:
    """Whether one of them had it. An Agent can put anything there, a link to a secret too, so the hash decides."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for stored in (folder / file.stored_at for folder in git_folders):
        digest, left = hashlib.sha256(), file.size
        try:
            with open(os.open(stored, os.O_RDONLY | os.O_NONBLOCK), "rb") as source:
                if stored.resolve() != stored or not stat.S_ISREG(os.fstat(source.fileno()).st_mode):
                    continue
                with target.open("wb") as copy:
                    while piece := source.read(min(left, 1 << 20)):
                        digest.update(piece)
                        left -= copy.write(piece)
        except OSError:
            continue
        if digest.hexdigest() == file.oid:
            return True
    target.unlink(missing_ok=True)
    return False
