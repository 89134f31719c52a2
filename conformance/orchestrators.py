"""An Orchestrator under test, reached only by HTTP and the `jr2` command."""

import contextlib
import json
import os
import pkgutil
import secrets
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

import httpx
from httpx_sse import connect_sse

from jr2_trio.assembly.archive import pack

from .reference import check_answer, check_frame

JR2 = [sys.executable, "-m", "jr2_trio.cli.main"]
PATIENCE = 240 if "JR2_TEST_HOST" in os.environ else 90
"""Seconds. On a cluster, a wait may span the start of several pods."""
HOST = os.environ.get("JR2_TEST_HOST", "127.0.0.1")
"""Where the tests' own servers listen, so that the Orchestrator and its Sandboxes can reach them."""


def eventually(probe, what="a condition", *, seconds=PATIENCE):
    """The first true value that `probe` returns. `what` may be a function, called only on failure."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return found


def clean_environment():
    """This process's environment, without anything that leads to a real model, Orchestrator or cluster."""
    leads_out = ("JR2_", "ANTHROPIC_", "OPENAI_", "KUBE", "OTEL_", "PYTEST_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(leads_out)}
    return {**kept, "KUBECONFIG": os.devnull}


def segment(name):
    return quote(name, safe="")


class Orchestrator:
    """What every back end offers. Each implements `start`, `publish`, `close` and, if it can, `kill`."""

    can_kill = False
    is_local = False

    def __init__(self, root, *, env=None):
        self.root = Path(root)
        self.env = {**clean_environment(), **(env or {})}
        self.url = self.token = self.publish_token = self.http = None

    def start(self):
        """Return once it serves the Instance in `root`. After `kill`, it comes back with the same state."""
        raise NotImplementedError

    def kill(self):
        """SIGKILL the Orchestrator's process, and nothing else."""
        raise NotImplementedError

    def restart(self):
        self.kill()
        self.start()

    def publish(self):
        """Make the files in `root` the current Assembly."""
        tokens = {"JR2_TOKEN": self.token, "JR2_PUBLISH_TOKEN": self.publish_token}
        done = self.cli("up", "--url", self.url, env=tokens)
        assert done.returncode == 0, done.stderr

    def put_assembly(self, tree, hash=None):
        """The answer to a publish of this staged tree, whatever it is."""
        kit = self.http.get("/assembly").json()["kitVersion"]
        headers = {"jr2-kit-version": kit, "jr2-assembly-hash": hash or tree.hash}
        with self.client(self.publish_token) as client:
            return client.put("/assembly", content=pack(tree), headers=headers)

    @classmethod
    def repo_url(cls, path):
        """How the Orchestrator reaches a bare repository, or a folder of them, that a test made at `path`."""
        return str(path)

    def close(self):
        if self.http is not None:
            self.http.close()

    def connect(self):
        """Point `http`, which sends the Instance token, at `url`."""
        Orchestrator.close(self)
        self.http = self.client(self.token)

    def client(self, token=None):
        """An HTTP client that checks each answer against the reference."""
        headers = {"accept": "application/json", **({"authorization": f"Bearer {token}"} if token else {})}
        return httpx.Client(
            base_url=self.url,
            headers=headers,
            timeout=PATIENCE,
            limits=httpx.Limits(keepalive_expiry=2),
            trust_env=False,
            verify=self.url.startswith("https:"),
            event_hooks={"response": [check_answer]},
        )

    def cli(self, *arguments, env=None, cwd=None, stdin=None):
        """Run `jr2` in the Instance's folder, to its end."""
        with self.spawn_cli(*arguments, env=env, cwd=cwd) as process:
            stdout, stderr = process.communicate(stdin, timeout=PATIENCE)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    @contextlib.contextmanager
    def spawn_cli(self, *arguments, env=None, cwd=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {**self.env, **(env or {})}
        with subprocess.Popen([*JR2, *arguments], cwd=cwd or self.root, env=env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def start_run(self, workflow, input=None):
        answer = self.http.post(f"/workflows/{segment(workflow)}/runs", json=input or {})
        assert answer.status_code == 201, answer.text
        return answer.json()["runId"]

    def status(self, run_id):
        answer = self.http.get(f"/runs/{run_id}")
        assert answer.status_code == 200, answer.text
        return answer.json()

    def send(self, run_id, gate, type, **payload):
        """The HTTP answer, whatever it is."""
        return self.http.post(f"/runs/{run_id}/gates/{segment(gate)}/events", json={"type": type, **payload})

    def cancel(self, run_id, **options):
        return self.http.post(f"/runs/{run_id}/events", json={"type": "CANCEL", **options})

    def wait(self, run_id, condition):
        """The run's status once `condition` holds for it. It fails at once if the run ends first."""

        def probe():
            run = self.status(run_id)
            met = condition(run)
            assert met or run["status"] == "active", f"the run ended first: {json.dumps(run, indent=2)}"
            return met and run

        return eventually(probe, lambda: f"this run to move: {json.dumps(self.status(run_id), indent=2)}")

    def wait_gate(self, run_id):
        return self.wait(run_id, lambda run: run["gates"])["gates"][0]

    def wait_ended(self, run_id):
        return self.wait(run_id, lambda run: run["status"] != "active")

    @contextlib.contextmanager
    def feed(self, path, **headers):
        """An iterator of a feed's frames, each with `event`, `id`, `retry` and `json()`."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with connect_sse(self.http, "GET", path, headers=headers) as source:
            assert source.response.status_code == 200, source.response.read()
            yield (check_frame(path, frame) for frame in source.iter_sse() if frame.data)


class Local(Orchestrator):
    """A real `jr2 serve` on the folder. `flags` are added to its command line."""

    can_kill = is_local = True

    def __init__(self, root, *, env=None, flags=()):
        super().__init__(root, env=env)
        self.command = JR2
        self.flags = flags
        self.token, self.publish_token = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.process = None
        self._log = self.root.with_name(f"{self.root.name}.log")

    @property
    def log(self):
        """All that it has printed, over every start."""
        return self._log.read_text()

    def start(self):
        address = self.root / ".jr2" / "address.json"
        address.unlink(missing_ok=True)
        port = httpx.URL(self.url).port if self.url else 0
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.command, "serve", "--port", str(port), *self.flags],
                cwd=self.root,
                env={**self.env, "JR2_INSTANCE_TOKEN": self.token, "JR2_PUBLISH_TOKEN": self.publish_token},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: address.exists() or self.process.poll() is not None, lambda: self.log)
        assert self.process.returncode is None, self.log
        self.url = json.loads(address.read_text())["url"]
        self.connect()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Ask it to stop, as a service manager would. Returns its exit code."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def close(self):
        super().close()
        if self.process is not None:
            self.kill()
        # Harnesses and Effectors outlive their Orchestrator on purpose, but not their leashes.
        for leash in self.root.glob(".jr2/**/programs/*.leash"):
            leash.unlink(missing_ok=True)


class Remote(Orchestrator):
    """An Orchestrator that is already running, named by the JR2_CONFORMANCE_* variables."""

    def start(self):
        self.url = os.environ["JR2_CONFORMANCE_URL"]
        self.token = os.environ["JR2_CONFORMANCE_TOKEN"]
        self.publish_token = os.environ["JR2_CONFORMANCE_PUBLISH_TOKEN"]
        self.env |= {"JR2_URL": self.url, "JR2_TOKEN": self.token}
        self.connect()
        self.publish()


def back_end():
    if name := os.environ.get("JR2_CONFORMANCE_BACK_END"):
        return pkgutil.resolve_name(name)
    return Remote if "JR2_CONFORMANCE_URL" in os.environ else Local
