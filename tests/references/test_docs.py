"""The manual is true: its code runs, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from tests.needs import ROOT, need_tool

PAGES = [*ROOT.glob("*.md"), ROOT / "examples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def python_in(page):
    return "\n\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=lambda page: page.name)
def test_the_python_on_a_page_runs_as_one_module_and_its_own_tests_pass(page, tmp_path):
    code = python_in(page)
    has_tests = re.search(r"^(async )?def test_", code, re.MULTILINE)
    if has_tests and "workspace(" in code and "open_orchestrator(" in code:
        need_tool("bwrap")
    (tmp_path / "test_page.py").write_text(code)
    (tmp_path / "pytest.ini").write_text("[pytest]\ntrio_mode = true\n")
    plugins = ["--disable-plugin-autoload", "-p", "pytest_trio.plugin", "-p", "jr2_trio.testing.plugin"]
    command = ["-m", "pytest", "-q", *plugins] if has_tests else ["test_page.py"]
    result = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def anchors_of(page):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in HEADING.findall(page.read_text())}


def test_every_link_leads_to_a_file_or_a_heading_and_every_page_is_linked_from_the_index():
    linked = set()
    for page in PAGES:
        prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            if anchor:
                assert anchor in anchors_of(page.parent / target if target else page), f"{page.name}: {target}#{anchor}"
            if page == ROOT / "README.md":
                linked.add((page.parent / target).resolve())
    assert {page for page in PAGES if page != ROOT / "README.md"} <= linked
