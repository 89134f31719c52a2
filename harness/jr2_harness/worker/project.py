"""A project's instructions and skills, as one commit has them.

They are read from the Repo's cache, which no Agent can write, and never from a Worktree or its clone. So one Agent
cannot leave orders for the next. Links are followed only inside that commit.
"""

import os
import re
import subprocess
from collections.abc import Iterator

from .paths import Answer, Mistake
from .text import Coding

LARGEST = 256 * 1024
"""Of all instructions together, and of one skill."""
_INSTRUCTIONS = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
_SKILLS = (".agents/skills", ".claude/skills")
_LONGEST_DESCRIPTION = 1024


class _Commit:
    def __init__(self, cache: str, commit: str) -> None:
        self._commit = commit
        self._git = ["git", f"--git-dir={cache}"]
        self._env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}

    def objects(self, kind: str, paths: list[str]) -> dict[str, tuple[str, int]]:
        """The id and size of each path that is there as a `blob`, or as a `tree`."""
        names = [f"{self._commit}^{{commit}}", *(f"{self._commit}:{path}" for path in paths)]
        lines = iter(self._run("cat-file", "--batch-check", "--follow-symlinks", stdin="\n".join(names)).split(b"\n"))
        if next(lines).endswith(b" missing"):
            raise Mistake(f"the Repo's cache has no commit {self._commit}")
        found = {}
        for path, line in zip(paths, lines, strict=False):
            if match := re.fullmatch(rf"([0-9a-f]+) {kind} (\d+)", os.fsdecode(line)):
                found[path] = match[1], int(match[2])
            elif re.fullmatch(rb"(symlink|dangling|loop|notdir) \d+", line):
                next(lines)  # where the link leads
        return found

    def names_in(self, tree: str) -> list[str]:
        names = os.fsdecode(self._run("ls-tree", "--name-only", "-z", tree)).split("\0")
        return [name for name in names if name and name.isprintable()]

    def texts(self, blobs: dict[str, tuple[str, int]]) -> Iterator[tuple[str, str]]:
        output = self._run("cat-file", "--batch", stdin="\n".join(blob for blob, _ in blobs.values())) if blobs else b""
        end = -1
        for path, (_, size) in blobs.items():
            start = output.index(b"\n", end + 1) + 1
            data = output[start : (end := start + size)]
            coding = Coding(path, data, None)
            yield path, re.sub(r"\r\n?", "\n", data[len(coding.bom) :].decode(coding.codec, "replace"))

    def _run(self, *arguments: str, stdin: str = "") -> bytes:
        git = subprocess.run([*self._git, *arguments], input=os.fsencode(stdin), capture_output=True, env=self._env)
        if git.returncode:
            raise Mistake(os.fsdecode(git.stderr).strip())
        return git.stdout


def describe(cache: str, commit: str, folder: str) -> Answer:
    """`instructions` by path and `skills`, for each folder from the root down to `folder`."""
    tree = _Commit(cache, commit)
    steps = [step for step in folder.split("/") if step not in ("", ".")]
    folders = ["".join(f"{step}/" for step in steps[:depth]) for depth in range(len(steps) + 1)]
    present = tree.objects("blob", [each + name for each in folders for name in _INSTRUCTIONS])
    firsts = (next((each + name for name in _INSTRUCTIONS if each + name in present), None) for each in folders)
    chosen = {path: present[path] for path in firsts if path}
    if sum(size for _, size in chosen.values()) > LARGEST:
        raise Mistake(f"{' with '.join(chosen)} is over {LARGEST // 1024} KiB")
    shelves = tree.objects("tree", [each + shelf for each in reversed(folders) for shelf in _SKILLS])
    paths = [f"{shelf}/{name}/SKILL.md" for shelf, (id, _) in shelves.items() for name in tree.names_in(id)]
    blobs = tree.objects("blob", paths) if paths else {}
    skills: dict[str, dict[str, str]] = {}
    for path, text in tree.texts({path: blob for path, blob in blobs.items() if blob[1] <= LARGEST}):
        name = _field(text, "name") or path.split("/")[-2]
        if _field(text, "disable-model-invocation") != "true":
            skills.setdefault(name, {"name": name, "description": _field(text, "description"), "path": path})
    return {"instructions": dict(tree.texts(chosen)), "skills": list(skills.values())}


def skill(cache: str, commit: str, path: str) -> Answer:
    tree = _Commit(cache, commit)
    return {"text": dict(tree.texts(tree.objects("blob", [path])))[path]}


def _field(text: str, name: str) -> str:
    """A value of the front matter, on one line. Many skills are not quite YAML, so no parser reads it."""
    front = re.match(r"\s*---[ \t]*\n(.*?)\n---", text, re.DOTALL)
    found = front and re.search(rf"^{name}:[ \t]*(?:[>|][+-]?)?(.*(?:\n(?:[ \t].*|$))*)", front[1], re.MULTILINE)
    value = " ".join(found[1].split()) if found else ""
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", value)[:_LONGEST_DESCRIPTION]
