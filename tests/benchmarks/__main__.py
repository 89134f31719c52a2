"""Measure jr2 and its peers, and print the tables of docs/performance.md."""

import argparse
import compileall
import os
import platform
import re
import signal
import sqlite3
import sys
import tempfile
import textwrap
import time
from dataclasses import replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from tests.needs import ROOT

from . import tables
from .rows import ON_REQUEST, TABLES
from .running import Bench

PAGE = ROOT / "docs" / "performance.md"
PLACE = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)", re.DOTALL)
NAMES = [name for rows in (TABLES | ON_REQUEST).values() for name in rows]


def sync_milliseconds(folder):
    rounds = 200
    with (folder / "probe").open("wb", buffering=0) as file:
        began = time.perf_counter()
        for _ in range(rounds):
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
    return (time.perf_counter() - began) / rounds * 1000


def setting(scratch, rows, passes):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    pins = dict.fromkeys(pin.replace("==", " ") for row in rows for peer in row.peers for pin in peer.pins)
    return (
        f"Passes: {passes}, on {os.cpu_count()} cores of {model[1] if model else platform.machine()} with "
        f"{memory:.0f} GiB, a load of {os.getloadavg()[0]:.1f} and a disk that syncs in "
        f"{sync_milliseconds(scratch):.2f} ms. Python {platform.python_version()}, Trio {version('trio')}, "
        f"SQLite {sqlite3.sqlite_version}. {', '.join(pins)}"
    ).rstrip()


def read_options():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"only these, of: {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="a twentieth of each size, to see that it works")
    parser.add_argument("--passes", type=int, default=1, help="give medians, and the lowest ratios, of this many")
    parser.add_argument("--patient", action="store_true", help="let slow peers take the time for the full sizes")
    parser.add_argument("--alone", action="store_true", help="leave out the peers and the last release")
    parser.add_argument("--write", action="store_true", help=f"also put the tables in {PAGE.relative_to(ROOT)}")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in NAMES]:
        parser.error(f"there is no row {unknown[0]!r}. There are: {', '.join(NAMES)}")
    if options.write and (options.quick or options.alone or options.rows):
        parser.error("--write replaces every table with full-size figures; leave out rows, --quick and --alone")
    return options


def chosen_tables(options):
    chosen = {
        title: [
            replace(row, peers=()) if options.alone else row
            for name, rows in named.items()
            if name in (options.rows or named)
            for row in rows
        ]
        for title, named in (TABLES | ON_REQUEST if options.rows else TABLES).items()
    }
    return {title: rows for title, rows in chosen.items() if rows}


def main():
    options = read_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the trial under way is ended too
    for package in ("jr2_trio", "harness/jr2_harness"):  # as pip does for an installed package, and did for the peers
        compileall.compile_dir(ROOT / package, quiet=1)
    (ROOT / ".cache").mkdir(exist_ok=True)
    chosen, passes, failures = chosen_tables(options), [], []
    heading = None
    for _ in range(options.passes):
        # Not under /tmp, which may be in memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / ".cache") as scratch:
            heading = heading or setting(Path(scratch), chain(*chosen.values()), options.passes)
            bench = Bench(Path(scratch), quick=options.quick, patient=options.patient)
            passes.append({title: tables.measure(rows, bench) for title, rows in chosen.items()})
            failures += bench.failures
    parts = [
        tables.markdown(title, rows, [each[title] for each in passes], bench.scaled) for title, rows in chosen.items()
    ]
    text = "\n\n".join([*parts, textwrap.fill(heading, 120, break_on_hyphens=False)])
    print(text)
    if options.write:
        PAGE.write_text(PLACE.sub(lambda _: f"\n{text}\n\n", PAGE.read_text()))
    return f"these trials did not finish: {', '.join(failures)}" if failures else None


if __name__ == "__main__":
    sys.exit(main())
