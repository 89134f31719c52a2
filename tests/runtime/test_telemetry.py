import socket
import subprocess
import sys

import pytest

from conformance.orchestrators import clean_environment
from jr2_trio import open_orchestrator

from .machines import Close, notebook

PROGRAM = """
import sys, trio
from jr2_trio import Machine, open_orchestrator

async def main():
    machine = Machine("brief")
    machine.final("done")
    async with open_orchestrator({"brief": machine}, store="runs.db") as jr2:
        print((await (await jr2.start("brief")).wait()).status)

trio.run(main)
print(*sorted({"opentelemetry", "prometheus_client", "cronsim"} & sys.modules.keys()))
"""


def run_program(folder, **env):
    env = {**clean_environment(), "no_proxy": "*", **env}
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_what_is_not_configured_is_not_imported(tmp_path):
    assert run_program(tmp_path) == ["done"]


def test_a_collector_that_never_answers_holds_up_neither_a_run_nor_the_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        said = run_program(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_TIMEOUT="600")
    assert said == ["done", "opentelemetry"]


@pytest.mark.parametrize(("protocol", "advice"), [("", "jr2-trio[otel]"), ("grpc", "only http/protobuf")])
async def test_spans_that_cannot_be_sent_are_a_warning_that_names_the_fix(
    tmp_path, monkeypatch, caplog, protocol, advice
):
    monkeypatch.setitem(sys.modules, "jr2_trio.runtime.telemetry.spans", None)  # as without the extra
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "never used")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    async with open_orchestrator({"notebook": notebook()}, store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("notebook")
        await run.send("open", Close())
        assert (await run.wait()).status == "done"
    assert advice in caplog.text
