"""`python -m tests.simulation`: seeded worlds, on every core, until there have been enough crashes."""

import argparse
import math
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from .world import CRASHES_IN_A_WORLD, simulate

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first world")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + math.ceil(options.crashes / CRASHES_IN_A_WORLD))
    began = time.monotonic()
    with ProcessPoolExecutor(options.processes) as pool:
        counts = sum(pool.map(simulate, seeds, chunksize=10), Counter())
    print(f"{len(seeds):,} worlds kept every guarantee, in {time.monotonic() - began:.0f} s:")
    print(", ".join(f"{count:,} {what}" for what, count in counts.items()))
