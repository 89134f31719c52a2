"""Odd files and odd paths: a tool does what was meant, or says what it could not."""

import os
import resource
import signal
import subprocess
import unicodedata
from pathlib import Path

import pytest

DECOMPOSED = unicodedata.normalize("NFD", "café")


def make(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def test_a_write_of_one_changed_line_keeps_the_mark_and_crlf_and_says_so(use):
    make({"f": b"\xef\xbb\xbfone\r\ntwo\r\n"})
    said = use("write", path="f", content=use("read", path="f").replace("two", "2"))
    assert Path("f").read_bytes() == b"\xef\xbb\xbfone\r\n2\r\n"
    assert "keeps its utf-8 byte-order mark and CRLF line ends" in said


def test_repeated_lines_keep_their_own_ends(use):
    make({"f": b"x\r\n\n\r\nx\n\r\nx\r\n\ny"})
    use("write", path="f", content="1\n\n\nx\n\nx\n\n2")
    assert Path("f").read_bytes() == b"1\r\n\n\r\nx\n\r\nx\r\n\n2"


def test_a_carriage_return_that_the_model_sends_is_written(use):
    use("write", path="run.bat", content="a\r\nb\r\n")
    assert Path("run.bat").read_bytes() == b"a\r\nb\r\n"


def test_a_new_letter_is_not_written_in_a_guessed_encoding(use):
    make({"f": "café\n".encode("cp1252")})
    edits = [{"oldText": "caf", "newText": "naïve caf"}]
    assert "not UTF-8" in use("edit", path="f", edits=edits)
    assert "cp1252 has no '日'" in use("write", path="f", content="日", encoding="cp1252")
    assert "is no encoding" in use("read", path="f", encoding="hex")
    use("edit", path="f", edits=edits, encoding="cp1252")
    assert Path("f").read_bytes() == "naïve café\n".encode("cp1252")


@pytest.mark.parametrize(
    ("data", "words"), [("ab".encode("utf-16-le"), "NUL bytes"), (b"\xff\xfea\x00b", "not valid utf-16-le")]
)
def test_what_cannot_be_decoded_is_neither_shown_nor_changed(use, data, words):
    make({"f": data})
    assert words in use("read", path="f")
    assert words in use("write", path="f", content="ab")
    assert words in use("edit", path="f", edits=[{"oldText": "a", "newText": "xy"}])
    assert Path("f").read_bytes() == data


def test_the_first_page_of_a_file_is_not_written_over_the_whole(use):
    make({"f": b"line\n" * 3000})
    assert "Nothing was changed" in use("write", path="f", content=use("read", path="f"))
    assert Path("f").stat().st_size == 15000


def test_a_write_that_does_not_fit_leaves_the_file_whole(use):
    make({"f": b"precious"})
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        said = use("write", path="f", content="x" * 200)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (said, Path("f").read_bytes()) == ("f: File too large.", b"precious")


def test_text_that_begins_like_an_image_is_text(use):
    make({"f": b"GIF89a is a format\n"})
    assert use("read", path="f") == "GIF89a is a format\n"


def test_a_near_miss_of_an_edit_says_what_differs(use):
    make({"f": f"{DECOMPOSED}\xa0au lait".encode()})
    assert "spaces or the Unicode form" in use("edit", path="f", edits=[{"oldText": "café au", "newText": ""}])


@pytest.mark.parametrize("path", ["~/.toolrc", "$HOME/.toolrc", "${HOME}/.toolrc"])
def test_home_is_what_a_shell_means_by_it(use, path):
    use("write", path=path, content="set\n")
    assert (os.listdir(), (Path.home() / ".toolrc").read_text()) == ([], "set\n")
    assert use("read", path=path) == "set\n"
    assert use("grep", pattern="set", path=path) == f"{Path.home()}/.toolrc:1:set"
    assert use("glob", pattern=path.replace("toolrc", "t*")) == f"{Path.home()}/.toolrc"


@pytest.mark.parametrize("path", ["", "a/", "src\\a.py", "file:///a", "a.py\n", " a", "'a b'", "~nobody-at-all/a"])
def test_a_slip_in_a_path_makes_no_file(use, path):
    assert not use("write", path=path, content="x").startswith("Wrote")
    assert os.listdir() == []


@pytest.mark.parametrize("path", ["routes/$id.tsx", "$page/a", "~$lock.doc", "-rf", "@types/a b.ts", "app/[id]/{x}.ts"])
def test_an_odd_name_that_projects_use_is_taken_as_it_is(use, path):
    use("write", path=path, content="x")
    assert Path(path).read_text() == "x"
    assert use("glob", pattern=path) == path


def test_any_name_that_glob_shows_can_be_read(use):
    make({os.fsdecode(b"caf\xe9/a"): b"1", "two\nlines": b"2", f"{DECOMPOSED}.txt": b"3"})
    assert sorted(use("read", path=name) for name in use("glob", pattern="**").split("\n")) == ["1", "2", "3"]
    use("write", path="café.txt", content="4")
    assert use("read", path=use("glob", pattern="café.*")) == "4"
    assert len(os.listdir()) == 3


def test_a_write_through_a_link_keeps_it_and_names_its_target(use):
    make({"real": b"a"})
    os.symlink("real", "link")
    assert use("write", path="link", content="b") == f"Wrote 1 bytes to link, a link to {os.path.abspath('real')}."
    assert (os.path.islink("link"), Path("real").read_text()) == (True, "b")


def test_grep_looks_past_a_nul_and_along_a_huge_line(use):
    make({"nul": b"a\0\nneedle\n", "wide": b"x" * 3_000_000 + b"needle" + b"y" * 1000})
    assert use("grep", pattern="needle", path="nul").startswith("nul:2:needle\n[Binary or UTF-16")
    assert use("grep", pattern="needle", path="wide") == f"wide:1:[cut] {'x' * 125}needle{'y' * 369} [cut]"
    assert use("grep", pattern="needle").startswith("nul:2:[A binary file matches.]\nwide:1:")


def test_grep_names_all_that_it_could_not_search_as_text(use):
    make({"latin": "café".encode("cp1252"), "wide": "café".encode("utf-16-le"), "../away/f": "café".encode()})
    os.symlink("../away", "link")
    os.symlink("gone", "broken")
    os.mkfifo("pipe")
    first, *notes = use("grep", pattern="café").split("\n")
    assert first == "No line matches."
    assert sorted(note.rpartition(": ")[2] for note in notes) == ["broken, pipe.]", "latin.]", "link.]", "wide.]"]
    assert use("grep", pattern="café", path="latin", encoding="cp1252") == "latin:1:café"
    assert use("grep", pattern="café", path="pipe") == "pipe is not a regular file."
    assert use("grep", pattern="café", path="link/../away") == "link/../away/f:1:café"


def test_a_pattern_of_another_dialect_is_not_answered_with_a_plain_no(use):
    make({"f": f"a b\n{DECOMPOSED}\n".encode()})
    assert "[:class:]" in use("grep", pattern="a[[:space:]]b")
    assert "Python's" in use("grep", pattern=r"a\|b")
    assert "matched alone" in use("grep", pattern=r"b\nc")
    assert use("grep", pattern="café") == f"f:2:{DECOMPOSED}"


def test_glob_goes_where_its_pattern_leads_and_says_what_git_hid(use):
    make({".gitignore": b"build\n", "build/a.js": b"", "src/deep/b.py": b"", "../other/c.py": b""})
    subprocess.run(["git", "init", "-q"], check=True)
    assert "git ignores" in use("glob", pattern="*.js")
    assert use("glob", pattern="build/*.js") == "build/a.js"
    assert use("glob", pattern="../other/*.py") == "../other/c.py"
    assert use("glob", pattern="src/") == use("glob", pattern="src/**.py") == "src/deep/b.py"
    assert use("glob", pattern="*", path="gone") == "gone: No such file or directory."
