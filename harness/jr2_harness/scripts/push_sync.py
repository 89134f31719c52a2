"""Moving an Agent's branch onto the signed or squashed copy of it that was published.

    python -I -S push_sync.py BRANCH SOURCE PUBLISHED PACK...

It runs in the Worktree, confined as the Agent is, and prints `<sync> <reason>`. The arguments from PACK on
are the published commits, in base64. A copy has its source's tree, so only the ref moves: files, index and
stash are not touched. It is safe to run again.
"""

import base64
import os
import subprocess
import sys

_TRIES = 4
_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick",
    "BISECT_LOG": "a bisect",
}


def sync(branch: str, source: str, published: str, pack: bytes) -> str:
    ref = f"refs/heads/{branch}"
    _git("unpack-objects", "-q", stdin=pack)
    folder = _git("rev-parse", "--absolute-git-dir")
    for _ in range(_TRIES):
        tip = _git("rev-parse", "--verify", ref)
        if _succeeds("merge-base", "--is-ancestor", published, tip):
            return "already"
        for marker, work in _UNDER_WAY.items():
            if os.path.exists(os.path.join(folder, marker)):
                return f"busy {work} is under way"
        if not _succeeds("merge-base", "--is-ancestor", source, tip):
            return f"not-synced the branch no longer has {source[:12]}, the commit that was pushed"
        # With the old value given, this fails if the Agent has committed meanwhile.
        if _succeeds("update-ref", "-m", "jr2: onto the published commit", ref, _reparent(tip, source, published), tip):
            return "synced"
    return "not-synced the branch kept moving"


def _reparent(tip: str, source: str, published: str) -> str:
    """The equal of `tip` in which `published` stands for `source`."""
    moved = {source: published}
    for commit in _git("rev-list", "--topo-order", "--reverse", "--ancestry-path", f"{source}..{tip}").split():
        head, _, message = _output("cat-file", "commit", commit).partition(b"\n\n")
        lines = []
        for line in head.split(b"\n"):
            name, _, value = line.partition(b" ")
            if name == b"parent":
                lines.append(b"parent " + moved.get(value.decode(), value.decode()).encode())
            elif name in (b"tree", b"author", b"committer", b"encoding"):  # a signature would no longer hold
                lines.append(line)
        moved[commit] = _git("hash-object", "-w", "-t", "commit", "--stdin", stdin=b"\n".join([*lines, b"", message]))
    return moved[tip]


def _output(*arguments: str, stdin: bytes = b"") -> bytes:
    return subprocess.run(["git", *arguments], input=stdin, capture_output=True, check=True).stdout


def _git(*arguments: str, stdin: bytes = b"") -> str:
    return os.fsdecode(_output(*arguments, stdin=stdin)).strip()


def _succeeds(*arguments: str) -> bool:
    return subprocess.run(["git", *arguments], capture_output=True).returncode == 0


if __name__ == "__main__":
    try:
        print(sync(sys.argv[1], sys.argv[2], sys.argv[3], base64.b64decode("".join(sys.argv[4:]))))
    except subprocess.CalledProcessError as error:
        print("not-synced", " ".join(error.stderr.decode(errors="replace").split())[-500:])
