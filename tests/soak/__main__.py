import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import trio

from .soak import Soak


def show_progress(evidence):
    print(f"\r{evidence.kills.total()} kills", end="", file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=["openings", "checkpoints"], default="", help="a guard to take out")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="jr2-soak-"))
    soak = Soak(folder, seed=options.seed, without=options.without, progress=show_progress)
    signal.signal(signal.SIGTERM, lambda *_: setattr(soak, "winding_down", True))  # stop early, with a verdict
    evidence = trio.run(soak.run, options.kills)
    print(f"\n{evidence.report()}")
    if any(evidence.faults().values()) or evidence.kills.total() < options.kills:
        sys.exit(f"The soak failed. Its store and logs are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
