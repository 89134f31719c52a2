"""`python -m jr2_harness.custodian SETTINGS.json`"""

import logging
import signal
import sys
from pathlib import Path

import trio

from jr2_harness.protocol.custodian_settings import CustodianSettings

from .program import run_custodian


async def _run_until_signalled(settings: CustodianSettings) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            await nursery.start(run_custodian, settings)
            await anext(signals)
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(name)s time=%(asctime)s %(message)s", datefmt="%FT%T%z")
    trio.run(_run_until_signalled, CustodianSettings.model_validate_json(Path(sys.argv[1]).read_bytes()))
