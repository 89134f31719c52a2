"""`jr2 ssh`: `TERM PROGRAM...`, run as an Agent's code is.

It is confined in the same way, since git there obeys hooks and settings that the Agent wrote.
"""

import os
import sys
from pathlib import Path

from jr2_harness.protocol.egress import proxy_variables
from jr2_harness.protocol.harness_settings import Settings
from jr2_harness.protocol.pod import SETTINGS


def main(term: str, *argv: str) -> None:
    settings = Settings.model_validate_json(Path(SETTINGS, "harness.json").read_bytes())
    confinement = settings.confinement
    assert confinement is not None
    assert settings.proxy is not None
    os.chdir(confinement.work)
    command = confinement.command(argv)
    os.execve(command[0], command, confinement.environment() | proxy_variables(settings.proxy) | {"TERM": term})


if __name__ == "__main__":
    main(*sys.argv[1:])
