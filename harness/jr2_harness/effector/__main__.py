"""`python -m jr2_harness.effector SETTINGS.json`"""

import logging
import signal
import sys
from pathlib import Path

import trio

from jr2_harness.protocol.effector_settings import EffectorSettings, EffectorValues
from jr2_harness.protocol.scrub import Scrubber

from .program import run_effector
from .vault import Vault

DRAIN = 20.0
"""How long, after SIGTERM, running Effects have to finish and be read. A second signal ends that."""


class _ScrubbedFormatter(logging.Formatter):
    def __init__(self, scrubber: Scrubber) -> None:
        super().__init__("%(name)s time=%(asctime)s %(message)s", datefmt="%FT%T%z")
        self._scrubber = scrubber

    def format(self, record: logging.LogRecord) -> str:
        return self._scrubber.text(super().format(record))


async def _run_until_signalled(vault: Vault) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            _, jobs = await nursery.start(run_effector, vault)
            await anext(signals)

            async def drain() -> None:
                with trio.move_on_after(DRAIN):
                    await jobs.drain()
                await trio.sleep(0.1)  # for the last answer to be written
                nursery.cancel_scope.cancel()

            nursery.start_soon(drain)
            await anext(signals)
            nursery.cancel_scope.cancel()


def main(settings_file: str) -> None:
    try:
        settings = EffectorSettings.model_validate_json(Path(settings_file).read_bytes())
        vault = Vault(settings, EffectorValues.model_validate_json(settings.values.read_bytes()))
    except (OSError, ValueError) as error:
        sys.exit(f"The Effector cannot start: {error}")
    handler = logging.StreamHandler()
    handler.setFormatter(_ScrubbedFormatter(vault.scrubber))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    trio.run(_run_until_signalled, vault)


if __name__ == "__main__":
    main(*sys.argv[1:])
