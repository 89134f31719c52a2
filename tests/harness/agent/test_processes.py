"""What an Agent starts: it can stop it, and none of it outlives the Submission."""

import os
import sys

import pytest
import trio

from jr2_harness.custodian.refusals import RefusedHosts
from jr2_harness.harness.tools import shell
from jr2_harness.processes.size_guard import SizeGuard
from jr2_harness.protocol.confinement import Confinement
from jr2_trio.testing.model import Reply
from tests.harness.agent.rig import Harness, Talk, until

ESCAPES = f"""
    sleep 600 & echo $! > pids
    setsid sleep 600 & echo $! >> pids
    (setsid sh -c 'trap "" TERM HUP; sleep 600 & echo $! >> pids' &)
    {sys.executable} -S -c 'import os, time
if os.fork() or os.setsid() or os.fork(): os._exit(0)
print(os.getpid(), flush=True); time.sleep(600)' >> pids
    until [ $(wc -l < pids) = 4 ]; do sleep 0.01; done
"""


def bash(command, **options):
    return Reply.call("bash", command=command, **options)


def alive(talk):
    return [pid for pid in (talk.cwd / "pids").read_text().split() if os.path.exists(f"/proc/{pid}/cwd")]


def test_nothing_is_alive_once_the_submission_has_settled(talk, model):
    model.add(bash(ESCAPES), bash("kill -0 $(cat pids) && echo alive"), Reply.pick("finish"))
    assert talk.run().outcome == "ended"
    assert (model.requests[-1].results[-1], alive(talk)) == ("alive\n", [])


def test_nothing_is_alive_once_an_abort_is_answered(talk, model):
    model.add(bash(f"{ESCAPES} touch ready; sleep 600"))
    talk.admit()
    until((talk.cwd / "ready").exists)
    assert len(alive(talk)) == 4
    assert talk.abort()
    assert alive(talk) == []


def test_killing_the_worker_stops_everything_and_the_next_call_works(talk, model):
    probe = bash("for pid in $(cat pids); do ls -d /proc/$pid 2> /dev/null; done; echo none")
    model.add(bash(f"{ESCAPES} kill $PPID; sleep 0.1; echo spared") + bash("kill -9 $PPID; sleep 600") + probe, "Done.")
    talk.run()
    spared, killed, after = model.requests[-1].results
    assert (spared, after) == ("spared\n", "none\n")
    assert "Every process that you had started is stopped" in killed


def test_nothing_outlives_a_killed_harness(tmp_path, beside, model):
    with Harness(tmp_path, *beside) as harness:
        talk = Talk(harness)
        model.add(bash(f"{ESCAPES} touch ready; sleep 600"))
        talk.admit()
        until((talk.cwd / "ready").exists)
    until(lambda: not alive(talk))


def test_a_later_call_can_stop_a_server_and_a_timeout_spares_it(talk, model):
    wait = "kill $(cat pids) && while kill -0 $(cat pids) 2> /dev/null; do sleep 0.01; done; echo stopped"
    model.add(bash("sleep 600 & echo $! > pids") + bash("sleep 600", timeout=0.1) + bash(wait), "I stop.")
    talk.run()
    assert model.requests[-1].results[-1] == "stopped\n"


class Unwatched:
    def streamed(self, kind, text):
        pass


@pytest.mark.parametrize("asked", [None, 600_000])
async def test_a_command_that_never_ends_is_killed_and_the_model_is_told_how_to_run_a_server(
    tmp_path, monkeypatch, asked
):
    monkeypatch.setattr(shell, "LONGEST_TIMEOUT" if asked else "COMMAND_TIMEOUT", 0.3)
    confinement = Confinement(work=str(tmp_path), env={"PATH": os.defpath}, required=False)
    async with trio.open_nursery() as nursery:
        premises = shell.Premises(confinement, SizeGuard(None), RefusedHosts(), tmp_path)
        output = await shell.Shell(premises, "write", str(tmp_path), Unwatched(), nursery).run("sleep 600", asked)
        nursery.cancel_scope.cancel()
    assert output.error
    assert "timeout of 0.3 s" in output.text
    assert "in the background" in output.text
