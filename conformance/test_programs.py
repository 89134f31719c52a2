"""An Agent that is another program. The program here is the tests' own; `make test-programs` runs the real ones."""

import subprocess

import pytest

from tests.needs import ROOT

from .instances import write_instance
from .orchestrators import JR2
from .program_journeys import be_stopped_by_a_budget, take_a_task_to_a_pushed_branch

pytestmark = pytest.mark.long

PROJECT = {"acp_agent.py": ROOT / "tests" / "acp_agent.py"}
WITH_CODEX = """\
from jr2_trio import Codex
from jr2_trio.machines.task import task

machine = task(repos={"app": "https://example.com/app.git"}, model="openai/gpt-5.5", program=Codex())
"""


@pytest.mark.kills
def test_a_program_takes_a_task_through_requested_changes_and_a_kill_to_a_pushed_branch(jr2, model, make_origin):
    take_a_task_to_a_pushed_branch(jr2, model, "delegated", *make_origin(PROJECT))


@pytest.mark.lengthy
def test_a_program_is_stopped_by_its_budget(jr2, model, make_origin):
    jr2.cancel(be_stopped_by_a_budget(jr2, model, "delegated", make_origin(PROJECT)[1]))


@pytest.mark.local
def test_check_gives_the_line_that_installs_a_missing_program(tmp_path):
    root = write_instance(tmp_path / "instance", {"workflows/task.py": WITH_CODEX})
    checked = subprocess.run([*JR2, "check"], cwd=root, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert "`npm install --global @agentclientprotocol/codex-acp@" in checked.stderr
