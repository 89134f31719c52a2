"""What the demo is made of: a repository with a bug, an Instance, and a scripted model's lines."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from jr2_harness.protocol.git_remote import plain_environment
from jr2_harness.protocol.turns import ProgramKind
from jr2_trio.authoring.programs import Acp
from jr2_trio.testing.model import Hold, Line, Reply
from jr2_trio.wire.errors import Jr2Error

INPUT = {"prompt": "`python3 -m unittest` fails. Fix bill.py, and commit.", "branch": "fix-the-split"}

_BUG = "    return [cents // people] * people\n"
_FIX = """\
    share, left_over = divmod(cents, people)
    return [share + 1] * left_over + [share] * (people - left_over)
"""
_FILES = {
    ".gitignore": "__pycache__/\n",
    "bill.py": f'def split(cents, people):\n    """What each person pays."""\n{_BUG}',
    "test_bill.py": """\
import unittest

from bill import split


class Split(unittest.TestCase):
    def test_an_even_bill(self):
        self.assertEqual(split(900, 3), [300, 300, 300])

    def test_no_cent_goes_missing(self):
        self.assertEqual(split(1000, 3), [334, 333, 333])
""",
}
_CONFIG = """\
from jr2_trio import Config, Git, GitCredential

config = Config(name="demo", git=Git(credentials=[GitCredential(match={origin!r})]))
"""
_WORKFLOW = """\
import jr2_trio
from jr2_trio.machines.task import task

coding = task(repos={{"app": {origin!r}}}, model={model!r}, program={program}, check="python3 -m unittest", push=True)
machine = jr2_trio.customize(coding, agents={{"coder": {{"max_steps": 40}}}})
"""
_PATCH = "*** Begin Patch\n*** Update File: bill.py\n@@\n-{}+{}+{}*** End Patch".format(_BUG, *_FIX.splitlines(True))
_READ_AND_EDIT: dict[ProgramKind | None, tuple[Reply, Reply]] = {
    None: (
        Reply.call("read", path="bill.py"),
        Reply.call("edit", path="bill.py", edits=[{"oldText": _BUG, "newText": _FIX}]),
    ),
    "claude-code": (
        Reply.call("Read", file_path="bill.py"),
        Reply.call("Edit", file_path="bill.py", old_string=_BUG, new_string=_FIX),
    ),
    "codex": (Reply.call("bash", command="cat bill.py"), Reply.call("apply_patch", _PATCH)),
}


@dataclass(frozen=True, slots=True)
class DemoProject:
    folder: Path

    @property
    def origin(self) -> Path:
        return self.folder / "bill.git"

    @property
    def instance(self) -> Path:
        return self.folder / "instance"

    def create(self, program: Acp | None, model: str) -> None:
        files = {Path("source", name): text for name, text in _FILES.items()}
        files[Path("instance/jr2_config.py")] = _CONFIG.format(origin=str(self.origin))
        files[Path("instance/workflows/task.py")] = _WORKFLOW.format(
            origin=str(self.origin), model=model, program=program and f"jr2_trio.{type(program).__name__}()"
        )
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, "utf-8")
        author = ("-c", "user.name=Demo", "-c", "user.email=demo@jr2.invalid")
        self._git("init", "--quiet", "--initial-branch=main", "source")
        self._git("-C", "source", "add", "--all")
        self._git("-C", "source", *author, "commit", "--quiet", "--message=Split a bill")
        self._git("clone", "--quiet", "--bare", "source", str(self.origin))

    def history(self) -> list[str]:
        return self._git("-C", str(self.origin), "log", "--all", "--topo-order", "--format=%h %s%d").splitlines()

    def _git(self, *arguments: str) -> str:
        argv = ["git", *arguments]
        try:
            done = subprocess.run(argv, cwd=self.folder, env=plain_environment(), capture_output=True)
        except FileNotFoundError:
            raise Jr2Error("the demo needs git; install it, and try again") from None
        if done.returncode:
            raise Jr2Error(f"git failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.decode(errors="replace")


def script(program: ProgramKind | None) -> tuple[list[Line], Hold]:
    """The model's lines, and the one that waits until the Orchestrator has been killed."""
    read, edit = _READ_AND_EDIT[program]
    held = Hold(edit)
    summary = "Division dropped the remainder. The first people now pay one cent more each."
    return [
        Reply.call("bash", command="python3 -m unittest"),
        read,
        held,
        Reply.call("bash", command="git commit -am 'Share out the cents left over'"),
        Reply.pick("finish", summary=summary),
    ], held
