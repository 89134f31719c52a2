"""The examples with Agents, crashed at every point. Each pass starts real programs, so `make soak` runs these."""

import runpy
import uuid
from contextlib import suppress

import pytest

from conformance.instances import git, write_origin
from jr2_trio import Config, Git, GitCredential
from jr2_trio.testing import Reply, ScriptedModel, crash_everywhere
from jr2_trio.wire.errors import Conflict
from tests.needs import EXAMPLES, need_tool

pytestmark = pytest.mark.timeout(3600)

PROJECT = {
    ".gitignore": "__pycache__/\n",
    "answer": "41\n",
    "test_it.py": """\
        import unittest

        class It(unittest.TestCase):
            def test(self):
                assert "42" in open("answer").read()
    """,
}


@pytest.fixture
def model(monkeypatch):
    def respond(request):
        if "classify" in request.allowed:
            return Reply.pick("classify", label="bug")
        if not request.results:
            return Reply.call("bash", command="echo 42 >> answer && git commit --quiet --all --message Fix")
        return Reply.pick("finish", summary="Fixed.")

    with ScriptedModel(respond) as scripted:
        for name, value in scripted.env.items():
            monkeypatch.setenv(name, value)
        yield scripted


def example(name):
    return runpy.run_path(EXAMPLES[name])["machine"]


def expect(value):
    def check(trial):
        print(trial.point, flush=True)
        assert trial.value == value

    return check


async def test_triage_asks_the_model_once_wherever_it_crashes(model):
    async def sort(jr2):
        model.requests.clear()
        run = await jr2.start("triage", {"text": "It crashes."})
        return (await run.wait()).output, len(model.requests)

    await crash_everywhere(example("triage"), sort, expect(({"label": "bug"}, 1)), patience=120)


async def test_fix_repeats_no_prompt_and_pushes_its_work_wherever_it_crashes(model, tmp_path):
    need_tool("bwrap")

    async def fix(jr2):
        model.requests.clear()
        origin = write_origin(tmp_path / f"{uuid.uuid4().hex}.git", PROJECT)
        run = await jr2.start("fix", {"repo": str(origin), "prompt": "Make the tests pass."})
        with suppress(Conflict):  # A push that ends unknown comes back to the Gate.
            while True:
                await run.send((await run.wait_gate()).gate, {"type": "approve"})
        branch = (await run.wait()).output["branch"]
        # Tests that end unknown go back to the Agent, which is one more Turn: two requests and a commit.
        again = sum("unknown" in prompt for prompt in model.requests[-1].prompts)
        return git(origin, "show", f"{branch}:answer").count("42") - again, len(model.requests) - 2 * again

    config = Config(name="crash", git=Git(credentials=[GitCredential(match=str(tmp_path))]))
    await crash_everywhere({"fix": example("fix")}, fix, expect((1, 2)), config=config, patience=120)
