"""Running each trial in a process of its own, once."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict

from jr2_harness.protocol import collector
from tests.needs import ROOT

from .installs import NO_TELEMETRY, NotInstalled, Peer, python_of
from .trials import Trial

_PATIENCE = 60  # seconds past a trial's own bound
_QUICK_SHARE = 20
_PATIENT_STRETCH = 20


class NoFigure(Exception):
    """The message stands in the table in place of the figure."""


class Bench:
    def __init__(self, scratch, *, quick, patient):
        self.failures = []
        self.heats = 1 if quick else 3
        self._stretch = _PATIENT_STRETCH if patient else 1
        self._scratch, self._quick, self._done = scratch, quick, {}

    def scaled(self, size):
        return size // _QUICK_SHARE if self._quick else size

    def figures(self, who, name, size=0, seconds=60, *, folder=None):
        """`who` is a peer, or the name of one of our modules. Trials that name one `folder` share its files."""
        if (key := (who, name, folder)) not in self._done:
            try:
                self._done[key] = self._run(who, name, size, seconds * self._stretch, folder or name)
            except NoFigure as problem:
                self._done[key] = problem
        if isinstance(found := self._done[key], NoFigure):
            raise found
        return found

    def _run(self, who, name, size, seconds, folder):
        try:
            python, module = (python_of(who), f"peers.{who.module}") if isinstance(who, Peer) else (sys.executable, who)
        except NotInstalled as why:
            raise NoFigure(f"not installed: {why}") from None
        home = self._scratch / f"{module}.{folder}"
        home.mkdir(exist_ok=True)
        os.sync()  # or this trial's syncs would wait for the last one's writes
        trial = Trial(name, size, seconds, str(home), time.monotonic(), collector.THRESHOLDS)
        command = [python, "-m", f"tests.benchmarks.{module}", json.dumps(asdict(trial))]
        problem = _finish(command, home / "log", seconds + _PATIENCE)
        print(f"{module} {name}: {problem or 'done'} in {time.monotonic() - trial.launched:.0f} s", file=sys.stderr)
        if problem:
            print((home / "log").read_text(errors="replace")[-2000:], file=sys.stderr)
            self.failures.append(f"{module} {name}")
            raise NoFigure(problem)
        return json.loads((home / "figures.json").read_text())


def _finish(command, log, seconds):
    """What went wrong, if anything. The servers that the trial started are killed with it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("JR2_", "DBOS", "TEMPORAL_"))}
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=ROOT, env=env | NO_TELEMETRY, start_new_session=True, **streams)
    try:
        return "failed" if process.wait(seconds) else None
    except subprocess.TimeoutExpired:
        return f"not done in {seconds:g} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
