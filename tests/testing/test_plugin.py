"""The pytest plugin, as a user's own project meets it."""

import re
import subprocess
import sys

import pytest

from tests.needs import ROOT

WITH_A_MODEL = """
import os

def test_the_environment_points_at_the_scripted_model(scripted_model):
    assert os.environ["ANTHROPIC_BASE_URL"].startswith(scripted_model.url)
"""


@pytest.mark.long
def test_the_tests_in_the_manual_pass_in_a_project_of_their_own(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.DOTALL)
    (tmp_path / "test_mine.py").write_text("\n".join([*blocks, WITH_A_MODEL]))
    (tmp_path / "pytest.ini").write_text("[pytest]\ntrio_mode = true\n")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout


def test_loading_the_plugin_imports_neither_pydantic_nor_trio():
    code = "import sys, jr2_trio.testing.plugin; print({'pydantic', 'trio'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
