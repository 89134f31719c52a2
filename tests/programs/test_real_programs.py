"""The real Claude Code and Codex, through their ACP adapters.

They run only inside a Sandbox, under an Orchestrator whose environment is made from nothing, with a dummy key and the
scripted model.
"""

import contextlib

import pytest

from conformance.instances import MODEL_KEY, write_instance, write_origin
from conformance.orchestrators import Local
from conformance.program_journeys import be_stopped_by_a_budget, take_a_task_to_a_pushed_branch
from jr2_trio.testing.model import ScriptedModel
from tests.needs import missing
from tests.sandbox.rig import need_isolation

from .install import BIN, is_installed

pytestmark = pytest.mark.programs

CONFIG = """\
from jr2_trio import Config, Git, GitCredential

config = Config(name="programs", git=Git(credentials=[GitCredential(match={repos!r})]))
"""
WORKFLOW = """\
from jr2_trio import {program}, customize
from jr2_trio.machines.task import TaskInput, task


class Job(TaskInput):
    repo: str


coding = task(input=Job, repos={{"app": lambda job: job.repo}}, model={model!r}, program={program}(), push=True)
machine = customize(coding, agents={{"coder": {{"max_tokens": 100_000}}}})
"""
PROGRAMS = {"claude-code": ("ClaudeCode", "anthropic/claude-sonnet-4-5"), "codex": ("Codex", "openai/gpt-5.5")}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    need_isolation()
    if not is_installed():
        missing("needs the adapters; run `make test-programs`")
    return {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(tmp_path_factory.mktemp("home")), "LANG": "C.UTF-8"}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(key=MODEL_KEY) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def repos(tmp_path_factory):
    return tmp_path_factory.mktemp("repos")


@pytest.fixture(scope="module")
def jr2(tmp_path_factory, environment, model, repos):
    files = {
        f"workflows/{name.replace('-', '_')}.py": WORKFLOW.format(program=program, model=model_name)
        for name, (program, model_name) in PROGRAMS.items()
    }
    files["jr2_config.py"] = CONFIG.format(repos=str(repos))
    with contextlib.closing(Local(write_instance(tmp_path_factory.mktemp("real") / "instance", files))) as served:
        served.env = environment | model.env
        served.start()
        yield served


@pytest.fixture(params=PROGRAMS)
def program(request, model):
    model.clear()
    return request.param


@pytest.fixture
def origin(repos, tmp_path):
    return write_origin(repos / f"{tmp_path.name}.git", {"README.md": "A project.\n"})


def test_it_takes_a_task_through_requested_changes_and_a_kill_to_a_pushed_branch(jr2, model, program, origin):
    take_a_task_to_a_pushed_branch(jr2, model, program, origin, str(origin))


def test_it_is_stopped_by_a_budget(jr2, model, program, origin):
    jr2.cancel(be_stopped_by_a_budget(jr2, model, program, str(origin)))
