"""`jr2 demo`, as a newcomer runs it."""

import os
import pty
import shutil
import subprocess

import pytest

from .orchestrators import JR2, clean_environment

pytestmark = [pytest.mark.local, pytest.mark.long]


@pytest.fixture
def options(tmp_path):
    yield {"cwd": tmp_path, "env": {**clean_environment(), "TMPDIR": str(tmp_path), "COLUMNS": "100"}}
    assert list(tmp_path.glob("jr2-demo-*")) == []


def test_the_demo_fixes_crashes_approves_and_pushes(options):
    done = subprocess.run([*JR2, "demo"], stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    story = [
        "The model is scripted",
        "in a Sandbox",
        "read bill.py",
        "kill -9",
        "edit bill.py",
        "picks finish",
        "passed",
        "+    share, left_over = divmod(cents, people)",
        "the demo approves",
        "Share out the cents left over (fix-the-split)",
        "after 5 model requests",
    ]
    assert [done.stdout.count(line) for line in story] == [1] * len(story), done.stdout
    assert sorted(story, key=done.stdout.index) == story


def test_without_bubblewrap_it_says_so_and_on_a_terminal_it_takes_no_for_an_answer(options, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    for tool in ("git", "bash", "sh"):
        (tools / tool).symlink_to(shutil.which(tool))
    options["env"] |= {"PATH": str(tools), "NO_COLOR": "1", "TERM": "dumb"}
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal:
        with subprocess.Popen([*JR2, "demo"], stdin=theirs, stdout=theirs, stderr=theirs, **options) as demo:
            os.close(theirs)
            shown = b""
            for awaited, reply in [(b"[Y/n]", b"n\n"), (b"nothing was pushed", b"")]:
                while awaited not in shown:
                    try:
                        shown += terminal.read(4096)
                    except OSError:
                        pytest.fail(shown.decode())
                terminal.write(reply)
        assert demo.returncode == 0
    assert b"Not isolated" in shown

    options["env"]["ANTHROPIC_API_KEY"] = "never-sent-anywhere"
    real = subprocess.run([*JR2, "demo", "--model", "anthropic/any"], capture_output=True, text=True, **options)
    assert (real.returncode, "runs only in a Sandbox" in real.stderr) == (1, True), real.stderr


@pytest.mark.parametrize(
    ("model", "code", "says"), [("sonnet", 2, "<provider>/<id>"), ("anthropic/any", 1, "ANTHROPIC_API_KEY is not set")]
)
def test_a_model_that_cannot_be_used_is_refused_before_anything_starts(options, model, code, says):
    done = subprocess.run([*JR2, "demo", "--model", model], capture_output=True, text=True, **options)
    assert (done.returncode, done.stdout, says in done.stderr) == (code, "", True), done.stderr
