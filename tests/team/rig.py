"""An Instance that a team shares, an issuer of tokens, and a receiver of notices."""

import contextlib
import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from conformance.instances import write_instance
from conformance.orchestrators import PATIENCE, Local
from jr2_trio.wire.callers import SCOPES

AUDIENCE = "jr2-console"

ASKS = """
    from pydantic import BaseModel

    from jr2_trio import Event, Machine

    class Request(BaseModel):
        title: str = "untitled"

    class Approve(Event):
        "Go ahead."

    class Comment(Event):
        "Say something."

    class Reject(Event):
        "Fail the run."

    machine = Machine("asks", context=Request, input=Request)
    waiting = machine.state("waiting")
    waiting.gate(meta=lambda request: {"title": request.title})
    waiting.on(Approve, to=machine.final("done"))
    waiting.on(Comment, do=lambda request, comment: None)
    waiting.on(Reject, to=machine.failure("rejected", reason=lambda request: request.title))
"""


def dispatching(workflow):
    return f"""
    from jr2_trio import Dispatch, Event, Machine

    class Approve(Event):
        "Go ahead."

    machine = Machine("hands-on")
    handing, waiting = machine.state("handing"), machine.state("waiting")
    handing.invoke(Dispatch("hand", workflow="{workflow}")).on_outcome(to=waiting)
    waiting.gate()
    waiting.on(Approve, to=machine.final("done"))
    """


def config(**fields):
    """Each field is Python's text."""
    given = ", ".join(f"{name}={value}" for name, value in fields.items())
    return f'from jr2_trio import Caller, Config, Group, Issuer, Notify\n\nconfig = Config(name="team", {given})\n'


def every_scope(workflows):
    return ", ".join(f"{scope}={workflows!r}" for scope in SCOPES)


@contextlib.contextmanager
def served(folder, files, **options):
    with contextlib.closing(Local(write_instance(folder / "instance", files), **options)) as jr2:
        jr2.start()
        yield jr2


def mint(jr2, name):
    answer = jr2.http.post(f"/callers/{name}/token")
    assert answer.status_code == 201, answer.text
    return answer.json()["token"]


@contextlib.contextmanager
def listening(answer):
    """A server's URL. `answer(path, headers, body)` gives a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, value = answer(self.path, self.headers, self.rfile.read(int(self.headers["content-length"] or 0)))
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(value).encode())

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Key:
    def __init__(self, kid="first"):
        self.kid, self.private = kid, rsa.generate_private_key(65537, 2048)

    def jwk(self, *, private=False):
        key = self.private if private else self.private.public_key()
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(key, as_dict=True)
        return {name: value for name, value in jwk.items() if name != "key_ops"} | {"kid": self.kid, "use": "sig"}

    def sign(self, claims):
        return jwt.encode(claims, self.private, "RS256", {"kid": self.kid})


def claims(issuer, **changes):
    """A claim that is None is left out."""
    usual = {"iss": issuer, "aud": AUDIENCE, "sub": "u1", "exp": int(time.time()) + 3600, "groups": ["leads"]}
    return {name: value for name, value in (usual | changes).items() if value is not None}


class Receiver:
    """It answers each notice with the first of `statuses`, and with 200 once there are none."""

    def __init__(self):
        self.statuses, self._posts = [], queue.Queue()
        self.answering = threading.Event()
        self.answering.set()

    def __call__(self, path, headers, body):
        status = self.statuses.pop(0) if self.statuses else 200
        self._posts.put((headers, body))
        self.answering.wait(PATIENCE)
        return status, {}

    def next(self):
        """The headers and the body of the next post."""
        return self._posts.get(timeout=PATIENCE)
