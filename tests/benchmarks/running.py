"""Running each trial in a process of its own, once."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict

from tests.needs import ROOT

from .installs import NO_TELEMETRY, NotInstalled, python_of
from .trials import Trial

_PATIENCE = 300  # seconds past a trial's own bound
_UNBOUNDED = 600
_QUICK_SHARE = 20


class NoFigure(Exception):
    """The message stands in the table in place of the figure."""


class Bench:
    """One pass."""

    def __init__(self, scratch, *, quick, patient):
        self.failures = []
        self._scratch, self._quick, self._patient, self._done = scratch, quick, patient, {}
        # Trials start here and not in the checkout, where the release would import today's jr2_trio.
        (scratch / "tests").symlink_to(ROOT / "tests")

    def scaled(self, size):
        return size // _QUICK_SHARE if self._quick else size

    def figures(self, module, name, size, *, peer, bound, folder):
        """Of our `module`, or of the peer's own. One contender's trials that name one `folder` share its files."""
        module = f"peers.{peer.module}" if peer and peer.module else module
        if (key := (peer, module, name, size)) not in self._done:
            home = self._scratch / f"{peer.folder if peer else 'jr2'}.{module}.{folder}"
            try:
                self._done[key] = self._run(peer, module, name, size, None if self._patient else bound, home)
            except NoFigure as problem:
                self._done[key] = problem
        if isinstance(found := self._done[key], NoFigure):
            raise found
        return found

    def _run(self, peer, module, name, size, bound, home):
        try:
            python = python_of(peer) if peer else sys.executable
        except NotInstalled as why:
            raise NoFigure(f"not installed: {why}") from None
        home.mkdir(exist_ok=True)
        os.sync()  # or this trial's syncs would wait for the last one's writes
        trial = Trial(name, size, bound or _UNBOUNDED, str(home), time.monotonic())
        command = [python, "-m", f"tests.benchmarks.{module}", json.dumps(asdict(trial))]
        problem = _finish(command, self._scratch, home / "log", trial.seconds + _PATIENCE)
        what = f"{peer.name if peer else 'jr2'} {name} {size or ''}".rstrip()
        print(f"{what}: {problem or 'done'} in {time.monotonic() - trial.launched:.0f} s", file=sys.stderr)
        if problem:
            print((home / "log").read_text(errors="replace")[-2000:], file=sys.stderr)
            self.failures.append(what)
            raise NoFigure(problem)
        return json.loads((home / "figures.json").read_text())


def _finish(command, folder, log, seconds):
    """What went wrong, if anything. The servers that the trial started are killed with it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("JR2_", "DBOS", "TEMPORAL_"))}
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=folder, env=env | NO_TELEMETRY, start_new_session=True, **streams)
    try:
        return "failed" if process.wait(seconds) else None
    except subprocess.TimeoutExpired:
        return f"not done in {seconds:g} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
