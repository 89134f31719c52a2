"""Run on a small disk of its own: fill it under a live Orchestrator, then make room."""

import sys
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from jr2_trio import Machine, RequestError, effect, open_orchestrator
from tests.runtime.machines import Note, notebook


def fill(path):
    with suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


async def main(disk):
    calls, may_return = [], trio.Event()

    @effect
    async def call(number: int) -> None:
        calls.append(number)
        await may_return.wait()

    calling = Machine("calling")
    first, second = calling.state("first"), calling.state("second")
    first.invoke(call, input=1).on_outcome(to=second)
    second.invoke(call, input=2).on_outcome(to=calling.final("done"))

    async with open_orchestrator({"notes": notebook(), "calls": calling}, store=disk / "runs.db") as jr2:
        notes, caller = await jr2.start("notes", {}), await jr2.start("calls", {})
        doomed = [await jr2.start("notes", {}) for _ in range(2)]
        fill(disk / "filler")
        may_return.set()
        for refused in (lambda: notes.send("open", Note(text="lost")), lambda: jr2.start("notes", {})):
            with pytest.raises(RequestError, match=r"nothing was done.*disk is full. Free some room") as refusal:
                await refused()
            assert refusal.value.status == 503
        assert "disk is full" in jr2._orchestrator.not_ready
        assert ((await caller.status()).value, calls) == ("first", [1])

        await doomed[0].cancel()
        assert (await doomed[0].status()).status == "cancelled"

        (disk / "filler").unlink()
        assert ((await caller.wait()).status, calls) == ("done", [1, 2])
        await notes.send("open", Note(text="kept"))
        assert (await notes.status()).context == {"notes": ["kept"]}
        assert (len(await jr2.runs(status=None)), jr2._orchestrator.not_ready) == (4, None)

    fill(disk / "filler")
    async with open_orchestrator({"notes": notebook(), "calls": calling}, store=disk / "runs.db") as jr2:
        await jr2.run(doomed[1].id).cancel()
        assert [run.run_id for run in await jr2.runs()] == [notes.id]
    print("went on")


if __name__ == "__main__":
    trio.run(main, Path(sys.argv[1]))
