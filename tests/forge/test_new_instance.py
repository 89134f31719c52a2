import hashlib
import hmac
import json
from contextlib import closing

import pytest

from conformance.orchestrators import Local, eventually
from conformance.test_tutorial import blocks, follow
from jr2_trio.cli.main import main
from jr2_trio.testing import Reply, ScriptedModel

from .test_story import approve, commit, gate_in

pytestmark = pytest.mark.forge

HOOK = 'webhooks=[Webhook(name="forge", scheme="github", secret="HOOK", handle=wake_on_webhook)],'
TEST = """import unittest, calc
class Add(unittest.TestCase):
    def test_it_adds(self): self.assertEqual(calc.add(2, 3), 5)
"""


def replace_in(file, changes):
    text = file.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


def new_instance(root, server):
    """What `jr2 init` writes, aimed at the test's forge."""
    assert main(["init", str(root)]) == 0
    (root / "ca.pem").write_text(server.ca_bundle.read_text())
    imports = "from jr2_trio import Webhook\nfrom jr2_trio.machines.pull_request import wake_on_webhook\n\n"
    replace_in(
        root / "jr2_config.py",
        {
            'match="github.com"': f'match="{server.url.removeprefix("https://")}"',
            "config = Config(": f'{imports}config = Config(ca_bundle="ca.pem", {HOOK}',
        },
    )
    return root


def start_with(jr2, server, model):
    replace_in(jr2.root / "workflows/pull_request.py", {"GitHub()": server.source.replace("FORGE_", "GITHUB_")})
    secrets = {**model.env, "GITHUB_TOKEN": server.tokens["bot"], "HOOK": "a signing secret"}
    (jr2.root / ".env").write_text("".join(f'{name}="{value}"\n' for name, value in secrets.items()))
    jr2.start()


@pytest.mark.parametrize("server", ["github"], indirect=True)
def test_the_tutorial_ends_in_a_merged_pull_request(server, repo, colleague, tmp_path):
    root = new_instance(tmp_path / "news", server)
    (root / "workflows/pull_request.py").write_text(*blocks("python", part=1))
    start, read_and_approve = blocks("sh", part=1)
    colleague.push("main", {"test_calc.py": TEST})
    issue = f"{repo.url}/issues/{repo.open_issue('colleague', 'add subtracts', '')}"
    lines = [commit("sed -i 's/a - b/a + b/' calc.py"), Reply.pick("finish", summary="It adds.")]
    with ScriptedModel(lines) as model, closing(Local(root)) as jr2:
        start_with(jr2, server, model)
        run = json.loads(follow(start.replace("https://github.com/you/app/issues/1", issue), root)[1])["runId"]
        gate_in(jr2, run, "review")
        [gate] = jr2.status(run)["gates"]
        assert "+    return a + b" in follow(read_and_approve, root, run, gate["opening"])[1]
        assert jr2.wait_ended(run)["output"]["outcome"] == "merged"
    assert "a + b" in colleague.git("show", f"{colleague.tip('main')}:calc.py")


@pytest.mark.parametrize("server", ["github"], indirect=True)
def test_jr2_init_a_token_a_key_and_one_run_make_a_pull_request_and_a_webhook_wakes_it(
    server, repo, colleague, tmp_path
):
    root = new_instance(tmp_path / "bots", server)
    issue = repo.open_issue("colleague", "add subtracts", "")
    lines = [commit("sed -i 's/a - b/a + b/' calc.py"), Reply.pick("finish", summary="It adds.")]
    with ScriptedModel(lines) as model, closing(Local(root)) as jr2:
        start_with(jr2, server, model)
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
