"""`jr2 serve` itself: how it starts, refuses to start, and stops."""

import json
import signal
import socket
import stat

import pytest

from .instances import TEMPLATE, write_instance
from .orchestrators import Local, eventually

pytestmark = [pytest.mark.local, pytest.mark.long]

SLOW = """\
    from pathlib import Path

    import trio
    from pydantic import BaseModel

    from jr2_trio import Machine, effect


    class Job(BaseModel):
        folder: str


    @effect(timeout="5m")
    async def work(job: Job) -> None:
        Path(job.folder, "began").touch(exist_ok=False)
        while not Path(job.folder, "go").exists():
            await trio.sleep(0.02)


    machine = Machine("slow", context=Job, input=Job)
    call = machine.state("working").invoke(work, input=lambda job: job)
    call.on_ok(to=machine.final("finished"))
    call.on_outcome(to=machine.final("unsure"))
"""
ASKS = """\
    from jr2_trio import Agent, AgentFault, Event, Machine


    class Done(Event):
        pass


    machine = Machine("asks")
    asking = machine.state("asking")
    agent = Agent("helper", model="anthropic/claude-haiku-4-5", instructions="Help.", workspace="none")
    asking.turn(agent, prompt="Go.")
    asking.on(Done, to=machine.final("done"))
    asking.on(AgentFault, to=machine.failure("faulted", reason="the Agent faulted"))
"""


def refusal(done):
    """The one line with which a command refused."""
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    return line


def test_a_second_serve_is_refused_by_name_and_the_first_goes_on(jr2, tmp_path):
    run = jr2.start_run("review")
    holder = f"pid {jr2.process.pid}"
    assert holder in refusal(jr2.cli("serve", "--port", "0"))
    elsewhere = write_instance(tmp_path, {})
    assert holder in refusal(jr2.cli("serve", "--port", "0", "--state", str(jr2.root / ".jr2"), cwd=elsewhere))
    assert jr2.send(run, "waiting", "approve").status_code == 200
    assert jr2.cli("status", run).returncode == 0


def test_a_port_in_use_is_refused_before_anything_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port} is in use" in refusal(Local(write_instance(tmp_path, {})).cli("serve", "--port", port))
    assert not (tmp_path / ".jr2").exists()


def test_a_broken_workflow_is_refused_at_its_line(tmp_path):
    root = write_instance(tmp_path, {"workflows/broken.py": "import jr2_trio\n\nmachine = undefined\n"})
    assert "workflows/broken.py:3" in refusal(Local(root).cli("serve", "--port", "0"))


def test_a_weak_token_is_refused_and_not_shown(tmp_path):
    line = refusal(Local(write_instance(tmp_path, {})).cli("serve", "--port", "0", env={"JR2_INSTANCE_TOKEN": "abc12"}))
    assert ("JR2_INSTANCE_TOKEN" in line, "abc12" in line) == (True, False)


def test_tokens_are_minted_once_kept_private_and_never_printed(tmp_path):
    local, state, tokens = Local(write_instance(tmp_path, {})), tmp_path / ".jr2", []
    for _ in range(2):
        with local.spawn_cli("serve", "--port", "0") as process:
            eventually((state / "address.json").exists)
            tokens.append(json.loads((state / "address.json").read_text())["token"])
            files = [state / name for name in ("address.json", "instance-token", "publish-token", "signing-key")]
            assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
            process.send_signal(signal.SIGINT)
            assert tokens[-1] not in "".join(process.communicate())
        assert (process.returncode, (state / "address.json").exists()) == (0, False)
    assert tokens == [(state / "instance-token").read_text()] * 2


def test_a_signal_ends_the_feeds_refuses_work_and_lets_an_effect_finish_and_a_second_does_not_wait(serve, tmp_path):
    jr2 = serve({"workflows/slow.py": SLOW})

    def start_work_and_signal(name):
        (folder := tmp_path / name).mkdir()
        run = jr2.start_run("slow", {"folder": str(folder)})
        eventually((folder / "began").exists)
        with jr2.feed(f"/runs/{run}/events") as frames:
            jr2.process.terminate()
            assert all(frame.json().get("status", "active") == "active" for frame in frames)
        eventually(lambda: jr2.http.get("/readyz").status_code == 503)
        assert jr2.http.post("/workflows/slow/runs", json={"folder": "x"}).status_code == 503
        assert jr2.http.get("/agents/nobody/surface").status_code == 503
        return run

    drained = start_work_and_signal("drained")
    (tmp_path / "drained" / "go").touch()
    assert jr2.process.wait() == 0
    jr2.start()
    cut = start_work_and_signal("cut")
    jr2.stop()
    jr2.start()
    assert [jr2.wait_ended(run)["value"] for run in (drained, cut)] == ["finished", "unsure"]
    assert "Traceback" not in jr2.log


def test_a_third_signal_ends_a_clean_up_that_never_does(serve, tmp_path):
    shielded = SLOW.replace("await trio.sleep(0.02)", "with trio.CancelScope(shield=True): await trio.sleep_forever()")
    jr2 = serve({"workflows/slow.py": shielded})
    run = jr2.start_run("slow", {"folder": str(tmp_path)})
    eventually((tmp_path / "began").exists)
    for answer in ("being parked", "kills the process"):
        jr2.process.terminate()
        eventually(lambda answer=answer: answer in jr2.log)
    jr2.process.terminate()
    assert jr2.process.wait() == -signal.SIGTERM
    jr2.start()
    assert jr2.wait_ended(run)["value"] == "unsure"


def test_a_missing_key_is_named_and_fails_only_the_run_that_needed_it(serve):
    with socket.create_server(("127.0.0.1", 0)) as provider:
        config = f"""\
            from jr2_trio import Config, Provider

            url = "http://127.0.0.1:{provider.getsockname()[1]}"
            provider = Provider(name="anthropic", api="anthropic-messages", base_url=url, key="ANTHROPIC_API_KEY")
            config = Config(name="keyless", providers=[provider])
        """
        review = TEMPLATE / "workflows" / "review.py"
        keyless = serve({"jr2_config.py": config, "workflows/asks.py": ASKS, "workflows/review.py": review})
        bystander = keyless.start_run("review")
        done = keyless.cli("run", "asks")
    assert (done.returncode, "ANTHROPIC_API_KEY" in done.stderr) == (1, True), done.stderr
    assert keyless.send(bystander, "waiting", "approve").status_code == 200
