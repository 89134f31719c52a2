import subprocess
import sys

import pytest

from jr2_trio.cli.agents_md import BEGIN, END, refresh_agents_md
from jr2_trio.cli.main import main


def test_a_new_instance_is_named_for_its_folder_and_its_tests_pass(tmp_path):
    root = tmp_path / "Équipe Bots_2"
    assert main(["init", str(root)]) == 0
    assert 'name="equipe-bots-2"' in (root / "jr2_config.py").read_text()
    assert (root / ".env").stat().st_mode & 0o777 == 0o600
    assert ".env" in (root / ".gitignore").read_text().split()
    assert (root / "CLAUDE.md").read_text() == "@AGENTS.md\n"
    assert "`task.md`" in (root / "AGENTS.md").read_text()
    assert "`../examples/README.md`" in (root / "AGENTS.md").read_text()
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=root, capture_output=True, text=True)
    assert "2 passed" in tested.stdout, tested.stdout


def test_a_file_that_exists_is_kept_and_told_what_it_lacks(tmp_path, capsys):
    (tmp_path / ".gitignore").write_bytes(b"\xef\xbb\xbf/.env\r\n")
    (tmp_path / "CLAUDE.md").write_text("Mine.")
    assert main(["init", str(tmp_path), "--name", "bots"]) == 0
    said = capsys.readouterr().err
    assert ".gitignore, which exists. Add these lines to it: .jr2/\n" in said
    assert "Add these lines to it: @AGENTS.md" in said
    assert (tmp_path / "CLAUDE.md").read_text() == "Mine."


def test_a_bad_name_or_a_file_for_a_folder_makes_nothing(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["init", str(tmp_path / "new"), "--name", "My Bots"]) == 2
    assert main(["init", str(tmp_path / "file")]) == 1
    assert "such as my-bots" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_refresh_changes_only_the_block_and_keeps_its_line_ends(tmp_path, capsys):
    before, after = f"\ufeff{BEGIN}\r\n".encode(), f"{END}\r\n".encode() + b"caf\xe9\n"
    (file := tmp_path / "AGENTS.md").write_bytes(before + b"old\r\n" + after)
    refresh_agents_md(tmp_path)
    refresh_agents_md(tmp_path)
    block = file.read_bytes().removeprefix(before).removesuffix(after)
    assert block.startswith(b"## jr2\r\n")
    assert block.count(b"\n") == block.count(b"\r\n")
    assert capsys.readouterr().err.count("jr2 block updated") == 1


@pytest.mark.parametrize(
    ("text", "warns"),
    [("Mine.\n", False), (f"see {BEGIN}\n", False), (f"{BEGIN}\n", True), (f"{END}\n{BEGIN}\n", True)],
)
def test_a_file_without_one_pair_of_markers_is_left_alone(tmp_path, capsys, text, warns):
    refresh_agents_md(tmp_path)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "AGENTS.md").write_text(text)
    refresh_agents_md(tmp_path)
    assert ((tmp_path / "AGENTS.md").read_text(), "warning" in capsys.readouterr().err) == (text, warns)
