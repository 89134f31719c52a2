"""A model that says what a test tells it to, over the providers' real wires."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from jr2_harness.protocol.known_providers import KNOWN_PROVIDERS
from jr2_harness.protocol.models import Api

from .model_requests import Invalid, read_request
from .model_script import Hold, ModelRequest, Reply, ScriptedError
from .model_streams import NumberedReply, error_body, event_stream
from .model_tools import fitted

__all__ = ["Hold", "ModelRequest", "Reply", "ScriptedModel"]

Responder = Callable[[ModelRequest], Reply | Hold | str]
Line = Reply | Hold | str | Responder

_APIS: dict[str, Api] = {
    "/v1/messages": "anthropic-messages",
    "/v1/chat/completions": "openai-completions",
    "/v1/responses": "openai-responses",
}


@dataclass(frozen=True, slots=True)
class _Response:
    status: int
    headers: dict[str, str]
    body: bytes


class ScriptedModel:
    """Serves Anthropic Messages, OpenAI Chat Completions and OpenAI Responses on loopback.

        with ScriptedModel([Reply.call("bash", command="ls"), Reply.pick("finish", summary="Done.")]) as
        model:
            ...  # run jr2 with `model.env` in its environment

    `script` is a list, whose lines are each used once and in order, or a function of the `ModelRequest`. A
    line is text, a `Reply`, a `Hold`, or such a function. Past the end of a list, a request gets 400. So does
    one that a real provider would refuse, such as a tool call with no result; a wrong key gets 401. What a
    function raises is raised again when the block ends.

    It drives an Agent's program too: picks, the Agent's `tools` and `bash` are called by the names that the program
    has for them.

    It runs on threads of its own, so the same `with` serves plain tests and Trio ones.
    """

    def __init__(
        self,
        script: Iterable[Line] | Responder = (),
        *,
        key: str = "scripted-model-key",
        host: str = "127.0.0.1",
        port: int = 0,
    ) -> None:
        self.key = key
        self.requests: list[ModelRequest] = []
        """Every valid request so far, in order."""
        self._address = (host, port)
        self._responder = script if callable(script) else None
        self._lines: deque[Line] = deque(() if callable(script) else script)
        self._lock = threading.Lock()
        self._holds: list[Hold] = []
        self._raised: list[Exception] = []

    def add(self, *lines: Line) -> None:
        """Puts lines at the end of the list. They are used before a function that was given as the script."""
        with self._lock:
            self._lines.extend(lines)

    def otherwise(self, script: Responder) -> None:
        """Makes a function the script, for every request that finds no line left."""
        self._responder = script

    def clear(self) -> None:
        """Drops the unused lines and releases held replies, for tests that share one model."""
        with self._lock:
            self._lines.clear()
        while self._holds:
            self._holds.pop().release()

    @property
    def url(self) -> str:
        return f"http://{self._address[0]}:{self._server.server_port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point every built-in provider here."""
        env = {}
        for known in KNOWN_PROVIDERS.values():
            env[f"{known.prefix}_BASE_URL"] = self.url if known.api == "anthropic-messages" else f"{self.url}/v1"
            env[f"{known.prefix}_API_KEY"] = self.key
        return env

    def __enter__(self) -> Self:
        self._server = _Server(self._address, self._respond)
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._thread.join()
        self.clear()
        self._server.server_close()
        if self._raised:
            raise self._raised[0]

    def _respond(self, path: str, headers: Mapping[str, str], body: bytes) -> _Response:
        api = _APIS.get(path.partition("?")[0])
        if api is None:
            return _refusal("openai-completions", 404, f"There is no {path}. Try {', '.join(_APIS)}.")
        if self.key not in (
            headers.get("x-api-key"),
            headers.get("authorization", "").removeprefix("Bearer "),
        ):
            return _refusal(api, 401, "invalid API key")
        try:
            request = read_request(api, headers, json.loads(body))
        except (Invalid, KeyError, TypeError, ValueError) as error:
            return _refusal(api, 400, f"{type(error).__name__}: {error}")
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            line = self._lines.popleft() if self._lines else self._responder
        if line is None:
            return _refusal(api, 400, f"The scripted model has no reply left for request {number}.")
        try:
            reply = fitted(self._resolve(line, request), request.body)
        except Exception as error:
            self._raised.append(error)
            return _refusal(api, 400, f"The model's script raised {error!r}.")
        if reply.failure and reply.failure.status != 200:
            return _error(api, reply.failure)
        written = len(reply.text + reply.thinking + "".join(call.arguments for call in reply.calls))
        answer = NumberedReply(
            reply,
            request.model,
            number,
            input_tokens=len(body) // 4 if reply.input_tokens is None else reply.input_tokens,
            output_tokens=written // 4 + 1 if reply.output_tokens is None else reply.output_tokens,
        )
        return _Response(200, {"content-type": "text/event-stream"}, event_stream(api, answer))

    def _resolve(self, line: Line, request: ModelRequest) -> Reply:
        given = line(request) if callable(line) else line
        if isinstance(given, Hold):
            self._holds.append(given)
            given = given._serve()
        if not isinstance(given, Reply | str):
            raise TypeError(f"a line of the script must give text, a Reply or a Hold; got {given!r}")
        return Reply(given) if isinstance(given, str) else given


def _refusal(api: Api, status: int, message: str) -> _Response:
    return _error(api, ScriptedError(status, message, None, None))


def _error(api: Api, error: ScriptedError) -> _Response:
    headers = {"content-type": "application/json"}
    if error.retry_after is not None:
        headers["retry-after"] = f"{error.retry_after:g}"
    return _Response(error.status, headers, json.dumps(error_body(api, error)).encode())


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], respond: Callable[[str, Mapping[str, str], bytes], _Response]) -> None:
        super().__init__(address, _Handler)
        self.respond = respond


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        # The caller may be gone by the time that a held reply is released.
        with suppress(ConnectionError):
            response = self.server.respond(self.path, headers, self._body())
            self.send_response(response.status)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.send_header("content-length", str(len(response.body)))
            self.end_headers()
            self.wfile.write(response.body)

    def _body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline() or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, format: str, *args: object) -> None:
        pass
