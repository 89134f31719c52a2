"""An Agent that is another program. The program here is the tests' own; `make test-programs` runs the real ones."""

import pytest

from tests.needs import ROOT

from .program_journeys import be_stopped_by_a_budget, take_a_task_to_a_pushed_branch

pytestmark = pytest.mark.long

PROJECT = {"acp_agent.py": ROOT / "tests" / "acp_agent.py"}


@pytest.mark.kills
def test_a_program_takes_a_task_through_requested_changes_and_a_kill_to_a_pushed_branch(jr2, model, make_origin):
    take_a_task_to_a_pushed_branch(jr2, model, "delegated", *make_origin(PROJECT))


def test_a_program_is_stopped_by_its_budget(jr2, model, make_origin):
    jr2.cancel(be_stopped_by_a_budget(jr2, model, "delegated", make_origin(PROJECT)[1]))
