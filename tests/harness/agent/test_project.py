"""A project's own instructions and skills, from a real repository."""

import subprocess

import pytest

from jr2_trio.testing.model import Reply

SKILL = "---\r\nname: release\r\ndescription: >\r\n  Cut a release:\r\n  tag it.\r\n---\r\nRun tag.sh.\r\n"


@pytest.fixture
def run_in(talk, model):
    """Commits the files, and runs a Turn on that commit. A value that begins with `->` is a link."""

    def run_in(files, *script, folder="", commit=None):
        repo = talk.cwd / "cache"
        for name, text in files.items():
            (file := repo / name).parent.mkdir(parents=True, exist_ok=True)
            file.symlink_to(text[2:]) if text.startswith("->") else file.write_bytes(text.encode())
        make = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a && git rev-parse HEAD"
        head = subprocess.check_output(make, shell=True, cwd=repo, text=True).strip()
        key = str((repo / ".git").relative_to(talk.harness.work.parent))
        model.add(*script, "I stop.")
        source = {"repo": key, "commit": commit or head, "worktree": "/w", "folder": folder}
        assert talk.run(fields={"projects": [source]}).outcome == "completed"
        return model.requests[-1]

    return run_in


def test_each_folder_down_to_the_working_one_gives_one_file(run_in):
    files = {"AGENTS.md": "\ufeffOuter.\r\n", "CLAUDE.md": "Unread.", "a/b/CLAUDE.md": "->../../c/x", "c/x": "Inner."}
    request = run_in(files | {"c/AGENTS.md": "Unread.", "a/AGENTS.md": "->/etc/passwd"}, folder="a/b")
    order = ["Be brief.", '"/w/AGENTS.md">\nOuter.\n</', '"/w/a/b/CLAUDE.md">\nInner.\n</', "<jr2-briefing>"]
    assert sorted(order, key=request.system.index) == order
    assert not [text for text in ("Unread", "root:", "skill") if text in request.system]
    assert "skill" not in request.tools


def test_skills_are_listed_and_loaded_by_name(run_in):
    files = {".agents/skills/r/SKILL.md": SKILL, ".claude/skills/r": "->../../.agents/skills/r"}
    files[".claude/skills/lint/SKILL.md"] = '---\ndescription: "Lint it."\n---\n'
    request = run_in(files, Reply.call("skill", name="release") + Reply.call("skill", name="other"))
    assert "\n- release: Cut a release: tag it.\n- lint: Lint it.\n</" in request.system
    assert request.results[0].endswith("Run tag.sh.\n\n\n[Paths in this skill are below /w/.agents/skills/r.]")
    assert request.results[1] == "There is no skill other. The skills are: release, lint."


@pytest.mark.parametrize(("size", "commit", "words"), [(300_000, None, "over 256 KiB"), (1, "1" * 40, "no commit")])
def test_what_cannot_be_read_is_noted_and_the_turn_goes_on(run_in, talk, size, commit, words):
    assert "jr2-project" not in run_in({"AGENTS.md": "x" * size}, commit=commit).system
    assert words in talk.of("note")[0].text
