"""Starts an Effector whose values come from several Secrets.

Its key is the Orchestrator's to derive, and the rest is `jr2 up`'s to write, so that the Orchestrator sees none of it.
"""

import json
import os
from pathlib import Path
from typing import Any

from jr2_harness.protocol.pod import MERGED, SETTINGS, VALUES


def merged(parts: list[dict[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
    return values


def main() -> None:
    from jr2_harness.effector.__main__ import main as run_effector

    values = merged([json.loads(file.read_bytes()) for file in sorted(Path(VALUES).glob("*.json"))])
    with open(os.memfd_create("values"), "w", encoding="ascii") as memory:
        json.dump(values, memory)
        os.dup2(memory.fileno(), MERGED, inheritable=False)
    run_effector(f"{SETTINGS}/effector.json")


if __name__ == "__main__":
    main()
