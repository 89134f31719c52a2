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
import time
from importlib.metadata import version
from pathlib import Path

from tests.needs import ROOT

from .installs import DURABLE, STATECHARTS
from .rows import TABLES
from .running import Bench

PAGE = ROOT / "docs" / "performance.md"
PLACE = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)", re.DOTALL)
NAMES = [name for rows in TABLES.values() for name in rows]


def table(headings, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *lines))


def sync_milliseconds(folder):
    rounds = 200
    with (folder / "probe").open("wb", buffering=0) as file:
        began = time.perf_counter()
        for _ in range(rounds):
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
    return (time.perf_counter() - began) / rounds * 1000


def setting(scratch):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    pins = ", ".join(pin.replace("==", " ") for peer in (*DURABLE, *STATECHARTS) for pin in peer.pins)
    return (
        f"- Hardware: {os.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, and a "
        f"disk that syncs an append in {sync_milliseconds(scratch):.2f} ms.\n"
        f"- Load average at the start: {os.getloadavg()[0]:.1f}.\n"
        f"- Ours: jr2-trio {version('jr2-trio')}, Python {platform.python_version()}, Trio {version('trio')}, "
        f"SQLite {sqlite3.sqlite_version}, on {platform.system()}.\n"
        f"- Peers: {pins}."
    )


def read_options():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"only these, of: {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="a twentieth of each size, to see that it works")
    parser.add_argument("--patient", action="store_true", help="twenty times each bound on time, for slow peers")
    parser.add_argument("--write", action="store_true", help=f"also put the tables in {PAGE.relative_to(ROOT)}")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in NAMES]:
        parser.error(f"there is no row {unknown[0]!r}. There are: {', '.join(NAMES)}")
    if options.write and options.quick:
        parser.error("--write takes only full-size figures; leave out --quick")
    if options.write and options.rows:
        parser.error("--write replaces every table; name no rows")
    return options


def main():
    options = read_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the trial under way is ended too
    for package in ("jr2_trio", "harness/jr2_harness"):  # as pip does for an installed package, and did for the peers
        compileall.compile_dir(ROOT / package, quiet=1)
    (ROOT / ".cache").mkdir(exist_ok=True)
    # Not under /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / ".cache") as scratch:
        bench, parts = Bench(Path(scratch), quick=options.quick, patient=options.patient), [setting(Path(scratch))]
        for headings, rows in TABLES.items():
            if lines := [line for name, row in rows.items() if name in (options.rows or NAMES) for line in row(bench)]:
                parts.append(table(headings, lines))
    text = "\n\n".join(parts)
    print(text)
    if options.write:
        PAGE.write_text(PLACE.sub(lambda _: f"\n{text}\n\n", PAGE.read_text()))
    return f"these trials did not finish: {', '.join(bench.failures)}" if bench.failures else None


if __name__ == "__main__":
    sys.exit(main())
