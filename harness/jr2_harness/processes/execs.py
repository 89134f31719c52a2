"""Commands without secrets, which the Harness runs as the Agent would. The routes are those of `jobs`."""

import codecs
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import trio

from jr2_harness import scripts
from jr2_harness.custodian.refusals import RefusedHosts, refusal_note
from jr2_harness.protocol.confinement import Confinement
from jr2_harness.protocol.jobs import CANNOT_START, ExecOrder
from jr2_harness.protocol.outcomes import Exited, Killed, TimedOut
from jr2_harness.serving import ProgramRoutes

from .confine import kill_all, open_confined
from .jobs import Job, Jobs, OutputBuffer
from .size_guard import SizeGuard

_LAST_OUTPUT = 0.5
"""How long to read on after the reaper has ended. Only on Linux is the pipe sure to close then."""


def mount_execs(
    routes: ProgramRoutes, nursery: trio.Nursery, confinement: Confinement, memory: SizeGuard, refused: RefusedHosts
) -> Jobs:
    jobs = Jobs(nursery, lambda request: partial(_run, confinement, memory, refused, request.parsed(ExecOrder)))
    jobs.mount(routes)
    return jobs


async def _run(
    confinement: Confinement, memory: SizeGuard, refused: RefusedHosts, order: ExecOrder, job: Job
) -> dict[str, Any]:
    argv, started = list(order.argv), time.time()
    if order.own_script:
        argv[:1] = [sys.executable, "-I", "-S", str(Path(scripts.__file__).with_name(argv[0]))]
    try:
        async with open_confined(confinement, argv, cwd=order.cwd) as process:
            in_time = await see_out(process, job.write, job.stop, timeout=order.timeout)
    except (OSError, ValueError) as error:
        return Exited(code=CANNOT_START, tail=f"{order.argv[0]} could not be started: {error}").wire()
    if process.returncode and (hosts := refused.since(started)):
        job.write(f"\n{refusal_note(hosts)}\n")
    await memory.check_disk()
    if kill := memory.kill_since(started):
        job.write(f"\n[{kill}]\n")
    return outcome_of(process.returncode if in_time else None, job.output, order.tail).wire()


async def see_out(
    process: trio.Process,
    write: Callable[[str], None],
    stop: trio.Event,
    *,
    timeout: float,  # noqa: ASYNC109
) -> bool:
    """Pass on a reaper's output until it ends. At `stop` its grace begins. Returns false if it timed out."""

    async def read() -> None:
        assert process.stdout is not None
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in process.stdout:
            write(decoder.decode(chunk))
        write(decoder.decode(b"", final=True))

    async def obey_stop() -> None:
        await stop.wait()
        process.terminate()

    async with trio.open_nursery() as reading:
        reading.start_soon(read)
        with trio.move_on_after(timeout) as limit:
            async with trio.open_nursery() as running:
                running.start_soon(obey_stop)
                await process.wait()
                running.cancel_scope.cancel()
        kill_all(process)
        await process.wait()
        reading.cancel_scope.relative_deadline = _LAST_OUTPUT
    return not limit.cancelled_caught


def outcome_of(returncode: int | None, output: OutputBuffer, tail: int) -> Exited | TimedOut | Killed:
    """`returncode` is None for a process that was killed at its timeout."""
    kept: dict[str, Any] = {"tail": output.last(tail), "truncated": output.length > tail or None}
    if returncode is None:
        return TimedOut(**kept)
    if returncode >= 0:
        return Exited(code=returncode, **kept)
    names = {member.value: member.name for member in signal.Signals}
    return Killed(signal=names.get(-returncode, f"signal {-returncode}"), **kept)
