"""Strict mypy and pyright pass the examples, and report each planted typo on its line."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import EXAMPLES, ROOT, need_tool

pytestmark = pytest.mark.long

USER_CODE = """\
from pydantic import BaseModel

from jr2_trio import Command, Event, Look, Machine, customize, effect, from_event, pool
from jr2_trio import Machin  # typo
from jr2_trio.testing import simulate


class Case(BaseModel):
    title: str
    titles: list[str] = []


class Score(BaseModel):
    points: int


class Comment(Event):
    text: str


@effect
async def rate(title: str) -> Score:
    return Score(points=len(title))


def titles(case: Case) -> list[str]:
    return case.titles


machine = Machine("m", context=Case, input=Case)
other = Machine("other", context=Score, output=Score)
waiting = machine.state("waiting")
waiting.on(Comment, when=lambda case, comment: comment.text != case.title, to=waiting)
waiting.on(Comment, when=lambda case, comment: comment.txet)  # typo
waiting.on(Comment, do=lambda case, comment: case.titels.append(comment.text))  # typo
waiting.on(Comment, to="waiting")  # typo
waiting.on(Comment, to=other.state("elsewhere"))  # typo
waiting.after(lambda case: case.patience)  # typo
waiting.gate(meta=lambda case: {"title": case.titel})  # typo
machine.final("done", output=lambda case: case.titel)  # typo
machine.failure("failed", reason=lambda case: case.titel)  # typo
waiting.invoke(rate, input=lambda case: case.title).on_ok(when=lambda case, score: score.points > 1)
waiting.invoke(rate, input=lambda case: case.titel)  # typo
waiting.invoke(rate, input=from_event(Comment, lambda case, comment: comment.txet))  # typo
waiting.invoke(rate).on_ok(when=lambda case, score: score.pionts)  # typo
waiting.invoke(other).on_ok(when=lambda case, score: score.pionts)  # typo
waiting.invoke(other).on_failure(when=lambda case, failure: failure.raeson)  # typo
waiting.invoke(Command("tests", ["make"])).on_ok(when=lambda case, exited: exited.cdoe)  # typo
pool(other, input=Case, items=lambda case: case.titles)
pool(other, input=Case, items=lambda case: case.titels)  # typo
pool(other, input=Case, items=titles, item_id=lambda title: title.lower())
pool(other, input=Case, items=titles, item_id=lambda title: title.lwoer())  # typo
scored = waiting.invoke(pool(other, input=Case, items=lambda case: case.titles))
scored.on_ok(when=lambda case, scores: scores.items["a"].points > len(scores.failures["b"]["reason"]))
scored.on_ok(when=lambda case, scores: scores.items["a"].pionts)  # typo
scored.on_ok(when=lambda case, scores: scores.failures["b"]["raeson"])  # typo
waiting.on(Comment).keep(lambda case: case.title, lambda comment: comment.text)
waiting.on(Comment).keep(lambda case: case.titel, lambda comment: comment.text)  # typo
waiting.on(Comment).keep(lambda case: case.title, lambda comment: comment.txet)  # typo
waiting.invoke(rate).on_ok().keep(lambda case: case.title, lambda score: score.pionts)  # typo
waiting.gate(look=Look(rate, input=lambda case: case.title))
waiting.gate(look=Look(rate, input=lambda case: case.titel))  # typo
print(simulate(customize(machine)).context.title)
print(simulate(customize(machine)).context.titel)  # typo


@waiting.on(Comment)  # typo
def keep(score: Score, comment: Comment) -> None: ...
"""
TYPOS = {("typos.py", n) for n, line in enumerate(USER_CODE.splitlines(), 1) if line.endswith("# typo")}


@pytest.fixture
def folder(tmp_path):
    for example in EXAMPLES.values():
        shutil.copy(example, tmp_path)
    (tmp_path / "typos.py").write_text(USER_CODE)
    return tmp_path


def test_mypy_reports_exactly_the_planted_typos(folder):
    (folder / "mypy.ini").write_text(f"[mypy]\nmypy_path = {ROOT}:{ROOT / 'harness'}\nfollow_imports = silent\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", ROOT / ".cache" / "typing", "."]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    assert {(file, int(n)) for file, n in re.findall(r"^(\S+):(\d+): error", said, re.MULTILINE)} == TYPOS, said


def test_pyright_reports_exactly_the_planted_typos(folder):
    need_tool("node")
    settings = {"typeCheckingMode": "strict", "extraPaths": [str(ROOT), str(ROOT / "harness")]}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    said = json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)
    found = said["generalDiagnostics"]
    assert {(Path(each["file"]).name, each["range"]["start"]["line"] + 1) for each in found} == TYPOS, found
