import hashlib
import hmac
import json
from contextlib import closing

import pytest

from conformance.orchestrators import Local, eventually
from jr2_trio.cli.main import main
from jr2_trio.testing import Reply, ScriptedModel

from .test_story import approve, commit, gate_in

pytestmark = pytest.mark.forge

HOOK = 'webhooks=[Webhook(name="forge", scheme="github", secret="HOOK", handle=wake_on_webhook)],'


def replace_in(file, changes):
    text = file.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


@pytest.mark.parametrize("server", ["github"], indirect=True)
def test_jr2_init_a_token_a_key_and_one_run_make_a_pull_request_and_a_webhook_wakes_it(
    server, repo, colleague, tmp_path
):
    root = tmp_path / "bots"
    assert main(["init", str(root)]) == 0
    (root / "ca.pem").write_text(server.ca_bundle.read_text())
    replace_in(root / "workflows/pull_request.py", {"GitHub()": server.source.replace("FORGE_", "GITHUB_")})
    imports = "from jr2_trio import Webhook\nfrom jr2_trio.machines.pull_request import wake_on_webhook\n\n"
    replace_in(
        root / "jr2_config.py",
        {
            'match="github.com"': f'match="{server.url.removeprefix("https://")}"',
            "config = Config(": f'{imports}config = Config(ca_bundle="ca.pem", {HOOK}',
        },
    )
    issue = repo.open_issue("colleague", "add subtracts", "")
    lines = [commit("sed -i 's/a - b/a + b/' calc.py"), Reply.pick("finish", summary="It adds.")]
    with ScriptedModel(lines) as model, closing(Local(root)) as jr2:
        secrets = {**model.env, "GITHUB_TOKEN": server.tokens["bot"], "HOOK": "a signing secret"}
        (root / ".env").write_text("".join(f'{name}="{value}"\n' for name, value in secrets.items()))
        jr2.start()
        input = json.dumps({"issue": f"{repo.url}/issues/{issue}"})
        run = json.loads(jr2.cli("run", "pull-request", "--input", input, "--detach").stdout)["runId"]
        approve(jr2, run)
        gate_in(jr2, run, "following")
        eventually(lambda: server.front.sent("/pulls/./comments"))
        [(pull, _, _)] = repo.pulls()
        repo.close(pull)

        body = json.dumps({"action": "closed", "repository": {"full_name": f"acme/{repo.name}"}}).encode()
        signature = "sha256=" + hmac.new(b"a signing secret", body, hashlib.sha256).hexdigest()
        headers = {
            "x-hub-signature-256": signature,
            "x-github-event": "pull_request",
            "content-type": "application/json",
        }
        assert jr2.http.post("/webhooks/forge", content=body, headers=headers).json()["answered"] == [run]
        assert jr2.wait_ended(run)["output"]["outcome"] == "closed"
        assert "warning" not in jr2.log.lower()
