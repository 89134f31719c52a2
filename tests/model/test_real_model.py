"""Whole Workflows against a real model server, on each provider wire. The model is too small to be judged."""

import contextlib
from pathlib import Path

import pytest

from conformance.instances import write_instance
from conformance.orchestrators import Local, eventually
from tests.model.llama import CONTEXT, open_llama
from tests.needs import EXAMPLES

pytestmark = [pytest.mark.model, pytest.mark.timeout(1800)]

WIRES = ["anthropic-messages", "openai-completions", "openai-responses"]
PATIENCE = 600


@pytest.fixture(scope="module")
def jr2(tmp_path_factory):
    with open_llama() as url:
        config = f"""\
            from jr2_trio import Config, Provider

            config = Config(
                name="real",
                providers=[
                    Provider(
                        name=api,
                        api=api,
                        base_url={url!r} + ("" if api == "anthropic-messages" else "/v1"),
                        context_window={CONTEXT},
                        max_tokens=200,
                    )
                    for api in {WIRES!r}
                ],
            )
        """
        files = {
            "jr2_config.py": config,
            "workflows/triage.py": EXAMPLES["triage"],
            "workflows/inbox.py": Path(__file__).with_name("inbox.py"),
        }
        with contextlib.closing(Local(write_instance(tmp_path_factory.mktemp("real") / "instance", files))) as served:
            served.start()
            yield served


def finished(jr2, workflow, input):
    run = jr2.start_run(workflow, input)
    eventually(lambda: jr2.status(run)["status"] != "active", "the run to end", seconds=PATIENCE)
    status = jr2.status(run)
    assert status["status"] == "done", jr2.cli("logs", run, "--conversation").stdout
    return status


@pytest.mark.parametrize("wire", WIRES)
def test_a_ticket_is_sorted(jr2, wire):
    status = finished(jr2, "triage", {"text": "The app crashes when I save.", "model": f"{wire}/smol"})
    assert status["output"]["label"] in ("bug", "feature", "question")
    assert status["usage"]["output"] > 0


@pytest.mark.parametrize("wire", WIRES)
def test_three_turns_share_a_conversation_and_the_servers_cache(jr2, wire):
    tickets = ["The app crashes when I save.", "How do I export my data?", "Please add a dark mode."]
    status = finished(jr2, "inbox", {"tickets": tickets, "model": f"{wire}/smol"})
    assert len(status["output"]["labels"]) == 3
    assert status["usage"]["requests"] >= 3
    assert status["usage"]["cacheRead"] > status["usage"]["input"]
