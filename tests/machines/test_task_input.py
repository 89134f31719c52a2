"""A model in a task's input is checked before any Workspace is made."""

import pytest

from jr2_trio import BadRequest, ClaudeCode, customize, open_orchestrator
from jr2_trio.machines.task import task

PARTS = {"repos": {"app": "/no/such/app.git"}, "model": "anthropic/claude-haiku-4-5"}


async def test_a_model_that_cannot_be_used_starts_no_run(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key-0123456789")
    workflows = {
        "thrifty": customize(task(**PARTS), agents={"coder": {"max_usd": 1}}),
        "program": task(**PARTS, program=ClaudeCode()),
    }
    async with open_orchestrator(workflows, store=tmp_path / "runs.db") as jr2:
        for workflow, model, words in [
            ("thrifty", "lba/x", "model: there is no provider 'lba'"),
            ("thrifty", "openai/gpt-5", "OPENAI_API_KEY is not set"),
            ("thrifty", "anthropic/home-made", "price of anthropic/home-made is not known"),
            ("program", "ollama/x", "Claude Code speaks anthropic-messages"),
        ]:
            with pytest.raises(BadRequest, match=words):
                await jr2.start(workflow, {"prompt": "Fix it.", "model": model})
