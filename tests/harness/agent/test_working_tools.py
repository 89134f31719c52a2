"""The six Working tools, as a model calls them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from jr2_trio.testing.model import Reply
from tests.harness.agent.rig import receipt


@pytest.fixture
def use(talk, model):
    def use(tool, *, access="write", **arguments):
        model.add(Reply.call(tool, **arguments), "I stop.")
        assert talk.run(workspace=access).outcome == "completed"
        return model.requests[-1].results[0]

    return use


def change(old, new):
    return {"oldText": old, "newText": new}


def test_write_makes_folders_and_read_gives_the_text_back(use, talk):
    assert use("write", path="a/語/c.txt", content="naïve\n日本\n") == "Wrote 14 bytes to a/語/c.txt."
    assert use("read", path=str(talk.cwd / "a/語/c.txt")) == "naïve\n日本\n"


def test_read_pages_by_lines_and_by_bytes(use, talk):
    (talk.cwd / "many").write_text("".join(f"{n}\n" for n in range(1, 3001)))
    (talk.cwd / "wide").write_text("x" * 3_000_000 + "\nlast\n")
    assert use("read", path="many").endswith("\n2000\n\n[Lines 1-2000. There is more: read again with offset=2001.]")
    assert use("read", path="many", offset=2999, limit=2) == "2999\n3000\n"
    assert use("read", path="many", offset=3001) == "many has 3000 lines, so there is no line 3001."
    assert re.fullmatch(r"x{51200} \[The line is cut.*offset=2.\]", use("read", path="wide"), re.DOTALL)


def test_what_cannot_be_read_says_why(use, talk):
    (talk.cwd / "wide.txt").write_text("text", encoding="utf-16-le")
    os.mkfifo(talk.cwd / "pipe")
    assert use("read", path="gone") == "gone: No such file or directory."
    assert use("read", path=".") == ". is a folder."
    assert use("read", path="pipe") == use("write", path="pipe", content="") == "pipe is not a regular file."
    assert "UTF-16" in use("read", path="wide.txt")
    assert "path: Field required" in use("read", file="x")


def test_edits_match_the_original_text_and_keep_every_other_byte(use, talk):
    file = talk.cwd / "f"
    file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nlatin \xe9\r\nthree\r\n")
    assert use("read", path="f", limit=2).startswith("one\ntwo\n")
    assert (
        use("edit", path="f", edits=[change("\nthree", "\none"), change("one\ntwo", "1\nthree")])
        == "Made 2 edits in f."
    )
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\nthree\r\nlatin \xe9\r\none\r\n"


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ([change("b", "x"), change("zzz", "x")], "edit 2 is not there"),
        ([change("aa", "x")], "more than once"),
        ([change("ab", "x"), change("bc", "y")], "overlap"),
        ([change("", "x")], "at least 1 character"),
    ],
)
def test_an_edit_that_does_not_fit_changes_nothing(use, talk, edits, words):
    (talk.cwd / "f").write_text("aaabc")
    assert words in use("edit", path="f", edits=edits)
    assert (talk.cwd / "f").read_text() == "aaabc"


def test_bash_gives_both_streams_and_how_it_ended(use):
    assert use("bash", command="echo out; echo err >&2; cat; exit 3") == "out\nerr\n[Exit code 3.]"
    assert use("bash", command="true") == "[No output.]"
    assert use("bash", command="exec sleep 600", timeout=0.1).startswith("[Killed at its timeout of 0.1 s. ")
    assert "null byte" in use("bash", command="echo \0")


def test_long_output_keeps_its_end_and_the_whole_goes_to_a_file(use):
    notice, *lines = use("bash", command="seq 100000").splitlines()
    assert lines == [str(n) for n in range(98001, 100001)]
    assert Path(re.search(r"in (\S+)\.\]", notice)[1]).read_text().split() == [str(n) for n in range(1, 100001)]


def test_grep_and_glob_skip_what_git_ignores_unless_it_is_named(use, talk):
    for name in ("src/a.py", "src/deep/b.py", "src/c.txt", "build/d.py", "top.py"):
        (talk.cwd / name).parent.mkdir(exist_ok=True)
        (talk.cwd / name).write_text("first\r\nneedle\r\n")
    assert use("glob", pattern="*.py").split() == ["build/d.py", "src/a.py", "src/deep/b.py", "top.py"]
    (talk.cwd / ".gitignore").write_text("build\n")
    subprocess.run(["git", "init", "-q"], cwd=talk.cwd, check=True)
    assert use("glob", pattern="src/*.{py,txt}").split() == ["src/a.py", "src/c.txt"]
    assert use("glob", pattern="**/*.py").split() == ["src/a.py", "src/deep/b.py", "top.py"]
    assert use("glob", pattern=f"{talk.cwd}/src/*/b.py") == f"{talk.cwd}/src/deep/b.py"
    assert use("grep", pattern="^ne+dle$").split() == [
        f"{name}:2:needle" for name in ("src/a.py", "src/c.txt", "src/deep/b.py", "top.py")
    ]
    assert use("grep", pattern="needle", path="build") == "build/d.py:2:needle"
    assert "not a regular expression" in use("grep", pattern="(")


def test_a_long_listing_is_cut_and_marked(use, talk):
    (talk.cwd / "f").write_text("x\n" * 201)
    assert use("grep", pattern="x", path="f").splitlines()[199:] == [
        "f:200:x",
        "[Cut at 200. Narrow the pattern or the path.]",
    ]


def test_no_tool_reaches_the_harnesss_own_files(use, talk):
    (talk.cwd / "link").symlink_to(talk.harness.private / "settings.json")
    assert "Permission denied" in use("read", path="link")
    assert "Permission denied" in use("write", path="link", content="")
    assert "Permission denied" in use("bash", command="cat link")
    assert use("grep", pattern="control") == "No line matches.\n[Could not be read: link.]"


def test_a_reader_can_run_what_writes_and_changes_nothing_that_others_see(use, talk):
    assert use("bash", access="read", command="echo own > made; cat made") == "own\n"
    use("bash", access="read", command=f"touch {talk.cwd}/made")
    assert "There is no tool write" in use("write", access="read", path="made", content="")
    assert not list(talk.cwd.iterdir())
    assert not list(talk.harness.work.parent.glob("tmp/reader-????????")) + list(
        talk.harness.private.glob("overlays/*")
    )


def test_a_reader_sees_the_work_that_its_pick_started(talk, model):
    async def work():
        (talk.cwd / "new").write_text("from the coder")
        return receipt(answered=True)

    talk.seat.answers.append(work)
    model.add(Reply.call("read", path="new") + Reply.pick("check") + Reply.call("read", path="new"), "I stop.")
    talk.run(workspace="read")
    assert model.requests[-1].results[::2] == ("new: No such file or directory.", "from the coder")


def test_a_refused_host_is_named_though_the_program_hides_it(use, talk):
    fetch = "import urllib.request as r; r.urlopen('https://index.example/simple')"
    said = use("bash", command=f'{sys.executable} -c "{fetch}" 2> /dev/null; echo No matching distribution')
    assert said.startswith("No matching distribution\n[jr2 refused a connection to index.example: not in the egress")
    assert [record.host for record in talk.of("refused")] == ["index.example"]


def test_polling_is_no_runaway_while_its_output_changes(talk, model):
    model.add(*[Reply.call("bash", command="echo . >> log; wc -l < log")] * 6, "I stop.")
    assert talk.run().outcome == "completed"
    model.add(*[Reply.call("bash", command="wc -l < log")] * 4)
    assert talk.run().error.type == "runaway"


@pytest.mark.long
def test_a_long_turn_leaks_neither_descriptors_nor_a_transport_for_each_request(talk, model):
    process, seen = Path(f"/proc/{talk.harness.process.pid}"), []

    def measure(request):
        pages = int((process / "statm").read_text().split()[1])
        seen.append((len(os.listdir(process / "fd")), pages * os.sysconf("SC_PAGE_SIZE") >> 20))
        return Reply.call("glob", pattern="none")

    steps = [Reply.call("glob", pattern=f"{number}") for number in range(240)]
    model.add(*steps[:40], measure, *steps[40:], measure, "I stop.")
    assert talk.run(max_steps=300).outcome == "completed"
    (files_before, mib_before), (files_after, mib_after) = seen
    assert files_after - files_before < 10
    assert mib_after - mib_before < 40, seen


def test_a_working_directory_that_is_gone_is_named(use, talk):
    talk.cwd.rmdir()
    assert use("glob", pattern="*").startswith(f"It could not be started in {talk.cwd}")
