"""The far side of an Effect: an HTTP server on loopback that keeps every request it has read in full."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio


@dataclass
class Call:
    method: str
    target: str
    headers: dict
    body: bytes
    handler: BaseHTTPRequestHandler

    def reply(self, body=b"", *, status=200, headers=(("content-type", "text/plain"),), length=None):
        body = body.encode() if isinstance(body, str) else body
        self.handler.send_response(status)
        for name, value in (*headers, ("content-length", len(body) if length is None else length)):
            self.handler.send_header(name, value)
        self.handler.end_headers()
        self.handler.wfile.write(body)

    def reply_json(self, value, status=200):
        self.reply(json.dumps(value), status=status, headers=[("content-type", "application/json")])


class CountingServer:
    """`answer(call)` runs in a thread. If it returns without a reply, the connection is just closed."""

    def __init__(self, answer=lambda call: call.reply("ok"), *, tls=None):
        self.answer = answer
        self.calls = []
        self.closing = threading.Event()
        counting = self

        class Handler(BaseHTTPRequestHandler):
            def take(self):
                length = int(self.headers.get("content-length", 0))
                headers = {name.lower(): value for name, value in self.headers.items()}
                call = Call(self.command, self.path, headers, self.rfile.read(length), self)
                if len(call.body) == length:
                    counting.calls.append(call)
                    counting.answer(call)

            do_GET = do_POST = do_PUT = do_HEAD = do_DELETE = take

            def handle(self):
                with suppress(OSError):
                    super().handle()

            def log_message(self, *arguments):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

        self._server = Server(("127.0.0.1", 0), Handler)
        if tls is not None:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def hang(self, call):
        """An `answer` that never comes."""
        self.closing.wait()

    async def wait_calls(self, count):
        await until(lambda: len(self.calls) >= count)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


async def until(condition):
    with trio.fail_after(90):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)
