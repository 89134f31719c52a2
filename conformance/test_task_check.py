import pytest

from jr2_trio.testing import Reply, ScriptedModel

from .instances import git, write_origin

WORKFLOW = """
from jr2_trio.machines.task import task

machine = task(repos={{"app": "{origin}"}}, model="anthropic/some", check="cat answer && grep -q 42 answer")
"""


def attempt(answer):
    script = f"echo {answer} > answer && git add answer && git commit --quiet --message {answer}"
    return [Reply.call("bash", command=script), Reply.pick("finish", summary=f"It is {answer}.")]


@pytest.mark.local
@pytest.mark.long
def test_a_failed_check_goes_back_and_a_task_with_no_push_gives_the_commit_that_was_shown(serve, tmp_path):
    origin = write_origin(tmp_path / "app.git", {"README": "hello\n"})
    with ScriptedModel([*attempt(41), *attempt(42)]) as model:
        jr2 = serve({"workflows/task.py": WORKFLOW.format(origin=origin)}, env=model.env)
        run = jr2.start_run("task", {"prompt": "Answer.", "branch": "work"})
        gate = jr2.wait_gate(run)
    assert "> exited with code 1\n> 41" in model.requests[-1].prompt
    assert gate["meta"]["check"] == "passed"
    shown = jr2.http.get(f"/runs/{run}/diff").json()["commit"]
    assert jr2.send(run, gate["gate"], "approve").is_success
    assert jr2.wait_ended(run)["output"] == {"branch": "work", "summary": "It is 42.", "commit": shown}
    assert jr2.cli("export", run, str(tmp_path / "clone")).returncode == 0
    assert git(tmp_path / "clone", "rev-parse", "work").strip() == shown
