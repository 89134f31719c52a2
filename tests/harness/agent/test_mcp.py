"""MCP servers, on stdio and on HTTP."""

import subprocess
import sys
from pathlib import Path

import pytest

from jr2_harness.protocol.certificates import leaf_for
from jr2_harness.protocol.schemas import tool_name
from jr2_trio.testing.model import Reply
from tests.harness.agent.rig import AUTHORITY

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
ADD = Reply.call("mcp__tickets__add", a=2, b=3)
COUNT, FORGET = Reply.call("mcp__tickets__count"), Reply.call("mcp__tickets__forget")
READ = tool_name("mcp__tickets__read.file")


def test_a_stdio_server_runs_confined_with_fixed_tools_and_starts_again_if_it_dies(talk, model):
    mcp = [{"name": "tickets", "command": SERVER}]
    (talk.cwd / "long").write_text("x" * 100_000)
    private = str(talk.harness.private / "settings.json")
    model.add(ADD + Reply.call(READ, path="long") + Reply.call(READ, path=private) + COUNT, "I stop.")
    assert talk.run(mcp=mcp).outcome == "completed"
    total, long, hidden, counted = model.requests[1].results
    assert (total, counted) == ("5", 'Counted.\n{"open": 7}')
    assert "characters cut" in long
    assert "Permission denied" in hidden

    (talk.cwd / "more-tools").touch()
    model.add(Reply.call("mcp__tickets__die") + ADD, Reply.pick("finish"))
    assert talk.run(mcp=mcp).outcome == "ended"
    assert model.requests[2].body["tools"] == model.requests[0].body["tools"]
    assert "It may have taken effect" in model.requests[3].results[0]
    assert model.requests[3].results[1] == "5"


def test_a_results_images_and_pdfs_are_known_by_their_bytes(talk, model):
    model.add(Reply.call("mcp__tickets__scans"), "I stop.")
    assert talk.run(mcp=[{"name": "tickets", "command": SERVER}]).outcome == "completed"
    sent = str(model.requests[1].body["messages"])
    expected = {"image/jpeg": 1, "application/pdf": 1, "image/png": 0, "[image content that cannot be shown]": 1}
    assert {text: sent.count(text) for text in expected} == expected


def test_an_http_server_gets_its_secret_and_a_new_session_when_it_forgets_one(talk, model, mcp_listener, tmp_path):
    tickets = {"name": "tickets", "url": f"https://localhost:{mcp_listener.getsockname()[1]}/mcp"}
    leaf = leaf_for("localhost", AUTHORITY)
    (tmp_path / "pem").write_text(leaf.key + leaf.certificate)
    argv = [*SERVER, str(mcp_listener.fileno()), tmp_path / "pem"]
    with subprocess.Popen(argv, pass_fds=[mcp_listener.fileno()]) as server:
        try:
            model.add(FORGET + ADD + FORGET, "I stop.")
            assert talk.run(mcp=[tickets | {"secret": "TICKETS", "tools": ["add", "forget"]}]).error is None
            missing = talk.run(mcp=[tickets | {"secret": "TICKETS", "tools": ["sub"]}]).error
            unsigned = talk.run(mcp=[tickets]).error
        finally:
            server.kill()
    assert [name for name in model.requests[0].tools if "tickets" in name] == [
        f"mcp__tickets__{name}" for name in ("add", "forget")
    ]
    assert model.requests[1].results == ("1", "5", "2")
    assert "it has no tool sub. It has: add, count, die, forget, read.file, scans" in missing.message
    assert "HTTP 40" in unsigned.message
    assert "workspace(secrets=" in talk.run(mcp=[tickets | {"secret": "OTHER"}]).error.message


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"command": ["no-such-program"]}, "no-such-program"),
        ({"command": ["sh", "-c", "cat > /dev/null"], "timeout": 0.3}, "no answer in 0.3 s"),
    ],
)
def test_a_server_that_does_not_start_fails_the_submission_by_name(talk, model, server, words):
    error = talk.run(mcp=[{"name": "tickets"} | server]).error
    assert error.message.startswith("the MCP server tickets cannot be used")
    assert words in error.message
    assert not model.requests


def test_a_host_that_the_config_does_not_allow_is_named(talk, model):
    assert "egress" in talk.run(mcp=[{"name": "tickets", "url": f"{model.url}/mcp"}]).error.message
