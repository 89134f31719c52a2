"""A real Harness process and a real Custodian, between a scripted model and a scripted Orchestrator."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx
import trio

from jr2_harness.custodian.program import run_custodian
from jr2_harness.protocol import custodian_settings as custody
from jr2_harness.protocol.certificates import leaf_for, new_authority
from jr2_harness.protocol.confinement import Confinement
from jr2_harness.protocol.harness_settings import Settings
from jr2_harness.protocol.models import ModelProvider, Prices, standard_providers
from jr2_harness.protocol.turns import Page
from jr2_harness.serving import ErrorReply, ProgramRoutes, reply, serve
from jr2_harness.serving.calling import segment

AUTHORITY = new_authority()
MODELS = ["anthropic/claude-sonnet-4-5", "openai/gpt-5", "openai-responses/gpt-5"]
PROVIDERS = standard_providers() | {
    "openai": ModelProvider(api="openai-completions"),  # as it is at a base URL of one's own
    "small": ModelProvider(api="openai-completions", context_window=12_000, prices=Prices(input=1e3, output=2e3)),
    "bare": ModelProvider(api="openai-completions"),
    "capped": ModelProvider(api="openai-completions", max_tokens=1000),
    "badkey": ModelProvider(api="anthropic-messages"),
    "nokey": ModelProvider(api="openai-completions"),
}
FINISH = {
    "name": "finish",
    "description": "The work is done.",
    "input": {"type": "object", "properties": {"summary": {"type": "string"}}},
}
CHECK = {"name": "check", "input": {"type": "object", "properties": {}}}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def receipt(**fields):
    usual = {"deliveryId": "d1", "event": "check", "moved": True, "turnComplete": False, "allowed": ["finish", "check"]}
    return usual | fields


@dataclass
class Seat:
    """The Orchestrator's side of one conversation. An answer is a body, a `(status, body)`, or an async
    function.
    """

    menu: list = field(default_factory=lambda: [FINISH, CHECK])
    allowed: list = field(default_factory=lambda: ["finish", "check"])
    open: bool = True
    answers: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    surface_reads: int = 0
    steering: list = field(default_factory=list)

    async def answer(self, request):
        body = json.loads(request.body) if request.body else None
        self.calls.append((request.path.split("/", 3)[3], body, request.headers.get("idempotency-key")))
        answer = self.answers.pop(0) if self.answers else receipt(turnComplete=True, allowed=[])
        answer = await answer() if callable(answer) else answer
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        return reply(body, status=status)


def orchestrator_routes(seats):
    routes = ProgramRoutes()

    @routes.get("/agents/{iid}/surface")
    async def surface(request):
        seat = seats[request.params["iid"]]
        seat.surface_reads += 1
        if not seat.open:
            raise ErrorReply(404, "no live Turn")
        whose = {"instanceId": request.params["iid"], "runId": "run"}
        return reply(whose | {"menu": seat.menu, "allowed": seat.allowed, "steering": seat.steering})

    for method, path in [("POST", "events"), ("GET", "deliveries/{id}"), ("POST", "tools/{name}")]:
        routes.add(method, f"/agents/{{iid}}/{path}", lambda request: seats[request.params["iid"]].answer(request))
    return routes


@contextmanager
def custodian(folder, model, seats, mcp_port):
    """Runs the Custodian and the Orchestrator's Agent routes on a thread."""
    models = {
        name: custody.ModelRoute(
            base_url=model.url + ("" if provider.api == "anthropic-messages" else "/v1"),
            key_name=f"{name.upper()}_KEY",
            key_header="x-api-key" if provider.api == "anthropic-messages" else "authorization",
        )
        for name, provider in PROVIDERS.items()
    }
    keys = dict.fromkeys(PROVIDERS.keys() - {"nokey"}, model.key) | {"badkey": "not-the-key"}
    leaves = {"localhost": leaf_for("localhost", AUTHORITY)}
    values = custody.CustodianValues(model_keys=keys, held={"TICKETS": "the-real-bearer"}, leaves=leaves)
    (folder / "values").write_text(values.model_dump_json())
    (folder / "token").write_text("sandbox-token")
    settings = custody.CustodianSettings(
        control=f"unix:{folder}/control.sock",
        proxy=f"unix:{folder}/proxy.sock",
        control_secret_sha256=digest("control-secret"),
        orchestrator=f"unix:{folder}/agents.sock",
        token_file=folder / "token",
        values=folder / "values",
        models=models,
        held=[custody.HeldSecret(name="TICKETS", hosts=[f"localhost:{mcp_port}"])],
        roots=AUTHORITY.certificate,
    )
    ready, stop = threading.Event(), threading.Event()

    async def main():
        async with trio.open_nursery() as nursery:
            await nursery.start(serve, settings.orchestrator, orchestrator_routes(seats))
            await nursery.start(run_custodian, settings)
            ready.set()
            await trio.to_thread.run_sync(stop.wait)
            nursery.cancel_scope.cancel()

    thread = threading.Thread(target=trio.run, args=[main])
    thread.start()
    try:
        assert ready.wait(60)
        yield settings
    finally:
        stop.set()
        thread.join()


class Harness:
    def __init__(self, folder, custodian_settings, seats, *, menu_only=False):
        self.seats = seats
        self.private, self.work = folder / "private", folder / "work"
        for made in (self.private, self.work, folder / "home", folder / "tmp"):
            made.mkdir()
        self.log = folder / "log"
        self.process = None
        (folder / "ca.pem").write_text(AUTHORITY.certificate)
        held = {"TICKETS": custody.stand_in("TICKETS"), "SSL_CERT_FILE": str(folder / "ca.pem")}
        confinement = Confinement(
            work=str(self.work),
            repos=str(folder),
            env={"PATH": os.environ["PATH"], "HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp")} | held,
            hidden=(str(self.private),),
        )
        settings = Settings(
            listen=f"unix:{folder}/h.sock",
            token_sha256=digest("bearer"),
            custodian=custodian_settings.control,
            proxy=custodian_settings.proxy,
            control_secret="control-secret",
            state_dir=self.private,
            providers=PROVIDERS,
            confinement=None if menu_only else confinement,
            cpus=2,
            memory_bytes=2**31,
        )
        (self.private / "settings.json").write_text(settings.model_dump_json())
        self.http = httpx.Client(
            transport=httpx.HTTPTransport(uds=f"{folder}/h.sock", limits=httpx.Limits(max_keepalive_connections=0)),
            base_url="http://localhost",
            headers={"authorization": "Bearer bearer"},
            timeout=60,
        )

    def start(self):
        with self.log.open("ab") as log:
            argv = [sys.executable, "-m", "jr2_harness.harness", self.private / "settings.json"]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)
        until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.log.with_name("h.sock"))) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        self.http.close()


class Talk:
    """One conversation, driven as the Orchestrator would."""

    def __init__(self, harness):
        self.harness = harness
        self.iid = f"{uuid.uuid4().hex}/root/coder"
        self.path = f"/conversations/{segment(self.iid)}"
        self.seat = harness.seats[self.iid] = Seat()
        self.cwd = harness.work / uuid.uuid4().hex
        self.cwd.mkdir()
        self.records = []
        self.count = 0

    def admit(self, message="Do it.", *, id=None, fields=(), **definition):
        self.count += 1
        self.last = id or f"s{self.count}"
        definition = {"name": "coder", "model": MODELS[0], "instructions": "Be brief."} | definition
        admission = {
            "submission_id": self.last,
            "definition": definition,
            "message": message,
            "cwd": str(self.cwd),
        }
        return self.harness.http.post(self.path, json=admission | dict(fields))

    def settled(self, id=None):
        while not (found := [r for r in self.of("settled") if r.submission_id == (id or self.last)]):
            page = self.harness.http.get(self.path, params={"offset": len(self.records), "wait": 25})
            self.records += Page.model_validate_json(page.raise_for_status().content).records
        return found[0]

    def run(self, message="Do it.", **options):
        self.admit(message, **options).raise_for_status()
        return self.settled()

    def abort(self, id=None):
        return self.harness.http.post(f"{self.path}/abort", json={"submission_id": id}).json()["aborted"]

    def of(self, kind):
        return [record for record in self.records if record.type == kind]
