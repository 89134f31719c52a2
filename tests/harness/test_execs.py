import os
from pathlib import Path

import pytest

from jr2_harness.custodian.refusals import RefusedHosts
from jr2_harness.processes.execs import mount_execs
from jr2_harness.processes.jobs import BUFFERED
from jr2_harness.processes.size_guard import SizeGuard
from jr2_harness.protocol.confinement import Confinement
from jr2_harness.protocol.jobs import ExecOrder
from jr2_harness.serving import ProgramRoutes, serve
from jr2_harness.serving.calling import ProgramClient
from jr2_trio.actors.remote import Place, RemoteJob
from jr2_trio.sandbox.port import Connection
from tests.counting import until


@pytest.fixture
async def start(nursery, tmp_path):
    routes = ProgramRoutes()
    confinement = Confinement(work=str(tmp_path), env={"PATH": os.defpath})
    mount_execs(routes, nursery, confinement, SizeGuard(None), RefusedHosts())
    address = await nursery.start(serve, f"unix:{tmp_path}/h.sock", routes)

    async def started(*argv, **options):
        job = RemoteJob(Connection(ProgramClient(address)), Place("Harness", None), "the-id")
        await job.start(ExecOrder(argv=argv, **{"timeout": 120, "tail": 4096, **options}))
        return job

    return started


def is_dead(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


async def test_arguments_reach_no_shell_and_stdin_is_empty(start):
    job = await start("sh", "-c", 'cat; echo "$1"; echo err >&2; echo é', "-", "$(id); *")
    assert await job.outcome() == {"outcome": "exited", "code": 0, "tail": "$(id); *\nerr\né\n"}


@pytest.mark.parametrize(("program", "cwd"), [("no-such-program", None), ("true", "/no/such/folder")])
async def test_a_program_that_cannot_start_exits_127_with_the_cause(start, program, cwd):
    outcome = await (await start(program, cwd=cwd)).outcome()
    assert outcome["code"] == 127
    assert "No such file" in outcome["tail"]


async def test_a_background_child_neither_delays_the_outcome_nor_outlives_it(start):
    outcome = await (await start("sh", "-c", "setsid sleep 300 & echo $!; sleep 0.1")).outcome()
    assert is_dead(int(outcome["tail"]))


async def test_a_timeout_kills_it(start):
    assert (await (await start("sleep", "300", timeout=0.2)).outcome())["outcome"] == "timeout"


async def test_output_streams_while_it_runs_and_a_stop_kills_the_group(start):
    job = await start("sh", "-c", "sleep 300 & echo $!; wait")
    first = await job.progress(0)
    assert first.outcome is None
    assert ((await job.progress(-1)).text, (await job.progress(-1)).offset) == ("", first.offset)
    await job.stop()
    assert (await job.outcome())["signal"] == "SIGKILL"
    await until(lambda: is_dead(int(first.text)))


async def test_a_flood_of_output_leaves_a_marked_tail_and_a_bounded_buffer(start, tmp_path):
    job = await start("sh", "-c", "yes | head -c 50000000; printf end; : > flooded; sleep 300", tail=5)
    await until((tmp_path / "flooded").exists)
    assert len((await job.progress(0)).text) == BUFFERED
    await job.stop()
    assert await job.outcome() == {
        "outcome": "killed",
        "signal": "SIGKILL",
        "tail": "y\nend",
        "truncated": True,
    }
