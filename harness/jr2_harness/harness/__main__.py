"""`python -m jr2_harness.harness SETTINGS.json`. A first signal drains it, and a second stops it at once."""

import gc
import logging
import signal
import sys
from pathlib import Path

import trio

from jr2_harness.protocol import collector
from jr2_harness.protocol.harness_settings import Settings

from .program import run_harness


async def _run_until_signalled(settings: Settings) -> None:
    stop = trio.Event()

    async def obey_signals() -> None:
        await anext(signals)
        stop.set()
        await anext(signals)
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(obey_signals)
            await run_harness(settings, stop)
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    gc.set_threshold(*collector.THRESHOLDS)
    logging.basicConfig(format="%(name)s time=%(asctime)s %(message)s", datefmt="%FT%T%z")
    logging.getLogger("jr2").setLevel(logging.INFO)
    trio.run(_run_until_signalled, Settings.model_validate_json(Path(sys.argv[1]).read_bytes()))
