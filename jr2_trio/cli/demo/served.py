"""The demo's `jr2 serve`: a real process, so that it can really be killed."""

import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_trio.cli.address import live_address
from jr2_trio.client import Client, open_client
from jr2_trio.wire.errors import Jr2Error

_START_LIMIT = 120
_STOP_LIMIT = 10


@dataclass(frozen=True, slots=True)
class Served:
    process: trio.Process
    client: Client

    async def kill(self) -> None:
        self.process.send_signal(signal.SIGKILL)
        await self.process.wait()


@asynccontextmanager
async def open_served(instance: Path, flags: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Served]:
    log = instance.with_name("serve.log")
    with log.open("w") as output:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-m", "jr2_trio.cli.main", "serve", "--port", "0", *flags],
            cwd=instance,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = trio.current_time() + _START_LIMIT
        while (address := live_address(instance)) is None:
            if process.returncode is not None or trio.current_time() > deadline:
                raise Jr2Error(f"`jr2 serve` did not start. It said:\n{log.read_text(errors='replace')[-4000:]}")
            await trio.sleep(0.02)
        async with open_client(address.url, address.token) as client:
            yield Served(process, client)
    finally:
        with trio.CancelScope(shield=True):
            process.terminate()
            with trio.move_on_after(_STOP_LIMIT):
                await process.wait()
            process.kill()
            await process.wait()
