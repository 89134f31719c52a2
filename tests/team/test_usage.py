"""What is still known of a run with an Agent once retention has deleted it."""

import json

import pytest

from conformance.instances import MODEL_KEY, TEMPLATE
from conformance.orchestrators import eventually
from jr2_trio.testing.model import Reply, ScriptedModel

from .rig import ASKS, config, every_scope, mint, served


@pytest.mark.long
def test_usage_and_who_steered_outlast_the_run_and_show_only_to_its_readers(tmp_path):
    callers = f"[Caller(name='ana', {every_scope(['advise'])}), Caller(name='ben', read=['asks'])]"
    files = {
        "jr2_config.py": config(callers=callers, retention="'1s'"),
        "workflows/advise.py": TEMPLATE / "workflows/advise.py",
        "workflows/asks.py": ASKS,
    }
    script = [Reply(input_tokens=700, output_tokens=30) + Reply.pick("ask")]
    with ScriptedModel(script, key=MODEL_KEY) as model, served(tmp_path, files, env=model.env) as jr2:
        ana, ben = ({"JR2_TOKEN": mint(jr2, name)} for name in ("ana", "ben"))
        run = json.loads(jr2.cli("run", "advise", "--detach", env=ana).stdout)["runId"]
        jr2.wait(run, lambda status: status["gates"] and status.get("usage"))
        assert jr2.cli("steer", run, "A private word.", env=ana).returncode == 0
        assert jr2.cli("cancel", run[:8], env=ana).returncode == 0
        used = jr2.status(run)["usage"]

        def is_swept():
            jr2.restart()
            return jr2.http.get(f"/runs/{run}").status_code == 404

        eventually(is_swept)
        totals = json.loads(jr2.cli("usage", "--by", "workflow,model,caller", env=ana).stdout)
        whose = {"workflow": "advise", "model": "anthropic/claude-haiku-4-5", "caller": "token/ana", "runs": 1}
        assert (totals, used["input"]) == ([used | whose], 700)
        assert jr2.http.get("/usage", params={"until": "2000-01-01T00:00:00Z"}).json() == []
        audit = jr2.cli("audit", env=ana).stdout
        assert [json.loads(line)["action"] for line in audit.splitlines()] == ["start", "steer", "cancel"]
        assert "private" not in audit
        assert [jr2.cli(verb, env=ben).stdout for verb in ("usage", "audit")] == ["[]\n", ""]
