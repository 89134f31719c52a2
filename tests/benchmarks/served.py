"""jr2 as `jr2 serve`, through HTTP and the `jr2` command."""

import http.client
import json
import os
import resource
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import trials

JR2 = Path(sys.executable).with_name("jr2")
_LISTINGS = ("/runs", "/gates", "/workflows", "/workflows/approval/runs", "/runs?status=all")
_COMMAND_ROUNDS = 5
_EVENTS = 20


class Server:
    """A `jr2 serve` on the trial's Instance. It lasts until it is killed or the trial ends."""

    def __init__(self, trial):
        self.root = trial.path("instance")
        if not self.root.exists():
            (self.root / "workflows").mkdir(parents=True)
            (self.root / "jr2_config.py").write_text('from jr2_trio import Config\n\nconfig = Config(name="bench")\n')
            shutil.copy(Path(__file__).with_name("approval.py"), self.root / "workflows")
        self.port, self.token = trials.free_port(), secrets.token_urlsafe()
        env = {**os.environ, "JR2_INSTANCE_TOKEN": self.token}
        self.launched = time.monotonic()
        self.process = subprocess.Popen([JR2, "serve", "--port", str(self.port)], cwd=self.root, env=env)
        trials.wait_listening(self.port, self.process)

    def connect(self):
        """A function that makes one request on a kept connection, and gives the JSON of a 2xx answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)

        def request(method, path, body=None):
            text = None if body is None else json.dumps(body).encode()
            connection.request(method, path, text, {"authorization": f"Bearer {self.token}"})
            answer = connection.getresponse()
            text = answer.read()
            assert answer.status < 300, text
            return json.loads(text or "null")

        return request

    def park(self, count):
        request = self.connect()
        return [request("POST", "/workflows/approval/runs", {})["runId"] for _ in range(count)]

    def open_feed(self, run_id):
        feed = socket.create_connection(("127.0.0.1", self.port))
        head = f"GET /runs/{run_id}/events HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {self.token}\r\n\r\n"
        feed.sendall(head.encode())
        return feed


def restarted(trial):
    """A server that has just been started on `size` parked runs, whose ids are in parked.json."""
    server = Server(trial)
    server.park(1)
    server.process.kill()
    server.process.wait()
    ids = trials.copy_the_run(server.root / ".jr2" / "store.db", trial.size - 1)
    trial.path("parked.json").write_text(json.dumps(ids))
    return Server(trial)


def answers(trial):
    def answer(run_id):
        request("POST", f"/runs/{run_id}/gates/waiting/events", {"type": "approve"})
        assert request("GET", f"/runs/{run_id}")["output"] == "approved"

    server = restarted(trial)
    request = server.connect()
    return trials.answering(trial, answer, launched=server.launched, settle=lambda: request("GET", "/gates?limit=1"))


def listings(trial):
    """The longest that one run's status takes to come, while each listing is read in turn."""

    def read_all():
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        for path in _LISTINGS:
            connection.request("GET", path, headers={"authorization": f"Bearer {server.token}"})
            answer = connection.getresponse()
            assert answer.status == 200
            assert answer.read()

    server = restarted(trial)
    request, waits = server.connect(), []
    (gate,) = request("GET", "/gates?limit=1")
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(read_all)
        while not waits or not reading.done():
            began = time.perf_counter()
            request("GET", f"/runs/{gate['runId']}")
            waits.append(time.perf_counter() - began)
        reading.result()
    return {"stall": max(waits)}


def commands(trial):
    def timed(*arguments, shows):
        began = time.perf_counter()
        done = subprocess.run([JR2, *arguments], cwd=server.root, capture_output=True, text=True, check=True)
        assert shows in done.stdout + done.stderr
        return time.perf_counter() - began

    server = Server(trial)
    (run_id,) = server.park(1)
    return {"status": statistics.median(timed("status", run_id, shows="waiting") for _ in range(_COMMAND_ROUNDS))}


def readers(trial):
    """The time until every reader of a run has the status that an event caused."""

    def read_until(feed, wanted):
        text = b""
        while wanted not in text:
            piece = feed.recv(65536)
            assert piece, text
            text += piece

    def fan_out(count):
        (run_id,) = server.park(1)
        feeds, waits = [], []
        for _ in range(count):
            feeds.append(server.open_feed(run_id))
            read_until(feeds[-1], b'"reminders":0}')
        for number in range(1, _EVENTS + 1):
            began = time.perf_counter()
            request("POST", f"/runs/{run_id}/gates/waiting/events", {"type": "remind"})
            for feed in feeds:
                read_until(feed, b'"reminders":%d}' % number)
            waits.append(time.perf_counter() - began)
        for feed in feeds:
            feed.close()
        return statistics.median(waits)

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    server = Server(trial)
    request = server.connect()
    return trials.both_sizes({"reach": fan_out(trial.size // 10)}, {"reach": fan_out(trial.size)})


if __name__ == "__main__":
    trials.run(globals())
