"""A TLS server on loopback in front of a forge. It notes each request, and can keep an answer back or replace it."""

import contextlib
import re
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from conformance.orchestrators import PATIENCE


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    status: int | None = None


@dataclass
class LostAnswer:
    """The forge acts on the request, and its answer never arrives."""

    pattern: str
    acted: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class Front:
    def __init__(self, url):
        self.url = url
        self.requests = []
        self.refusals = []
        """Answers to give in place of the forge's, each to one request."""
        self.lost = None

    @contextlib.contextmanager
    def losing_the_answer_to(self, pattern):
        """`pattern` matches `METHOD target`. The connection hangs until the block ends, and is then cut."""
        self.lost = lost = LostAnswer(pattern)
        try:
            yield lost.acted
        finally:
            self.lost = None
            lost.released.set()

    def sent(self, pattern):
        return [each for each in self.requests if re.search(pattern, f"{each.method} {each.target}")]


@contextlib.contextmanager
def open_front(forge, ca_bundle):
    """`forge(request)` gives a status, headers and a body. The root to trust is added to `ca_bundle`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with contextlib.suppress(OSError):  # the Orchestrator was killed
                super().handle()

        def do_GET(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.read_chunks() if headers.pop("transfer-encoding", None) else self.read_body()
            front.requests.append(request := Request(self.command, self.path, headers, body))
            request.status, headers, body = front.refusals.pop(0) if front.refusals else forge(request)
            if (lost := front.lost) and re.search(lost.pattern, f"{self.command} {self.path}"):
                lost.acted.set()
                lost.released.wait(PATIENCE)
                self.close_connection = True
                return
            self.send_response_only(request.status)
            for name, value in {**headers, "content-length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PUT = do_GET

        def read_body(self):
            return self.rfile.read(int(self.headers.get("content-length", 0)))

        def read_chunks(self):
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return body

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_bundle, append=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        front = Front(f"https://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield front
        finally:
            server.shutdown()
