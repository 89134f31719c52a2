"""What a `ScriptedModel` is asked, and what it can be told to answer."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import trio

from jr2_harness.protocol.models import Api

PICK_PREFIX = "mcp__jr2__"


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One request, read the same way on each wire. `body` is the JSON as it was sent."""

    api: Api
    model: str
    system: str
    tools: tuple[str, ...]
    """Tool names. A pick is `mcp__jr2__<name>`."""
    prompts: tuple[str, ...]
    """Each prompt of the conversation so far, without the part that jr2 adds."""
    results: tuple[str, ...]
    """Each tool result since the last prompt."""
    allowed: tuple[str, ...]
    """The picks that the model was last told it may make."""
    headers: Mapping[str, str] = field(repr=False)
    """With names in lower case."""
    body: dict[str, Any] = field(repr=False)

    @property
    def prompt(self) -> str:
        """The last prompt."""
        return self.prompts[-1] if self.prompts else ""


@dataclass(frozen=True, slots=True)
class ScriptedCall:
    name: str
    arguments: str
    namespace: str | None = None
    free_form: bool = False
    """The tool takes plain text, as Codex's `apply_patch` does."""


@dataclass(frozen=True, slots=True)
class ScriptedError:
    status: int
    message: str
    code: str | None
    retry_after: float | None


@dataclass(frozen=True, slots=True)
class Reply:
    """One answer of the model. `a + b` is one answer with the text and the calls of both.

    Token counts that are not given are estimated from the lengths. `stop` ends the answer at the output limit
    or with a refusal. `cut` ends the stream before its last events, as a lost connection does.

    `Reply.call(tool, **arguments)` calls a tool, and `Reply.pick(event, **payload)` picks. `Reply.error(429,
    retry_after=1)` gives an HTTP error; the status 200 puts it inside the stream.
    """

    text: str = ""
    thinking: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    stop: Literal["length", "refusal"] | None = None
    cut: bool = False
    calls: tuple[ScriptedCall, ...] = ()
    failure: ScriptedError | None = None

    @classmethod
    def call(cls, tool: str, raw: str | None = None, /, **arguments: object) -> Self:
        """A tool call. `raw` is sent in place of the arguments' JSON, valid or not."""
        return cls(calls=(ScriptedCall(tool, json.dumps(arguments) if raw is None else raw),))

    @classmethod
    def pick(cls, event: str, /, **payload: object) -> Self:
        """A pick from the Menu, by the event's wire name."""
        return cls.call(PICK_PREFIX + event, **payload)

    @classmethod
    def error(
        cls, status: int, message: str = "", *, code: str | None = None, retry_after: float | None = None
    ) -> Self:
        """An HTTP error in the provider's form. With status 200, the error comes inside the stream."""
        return cls(failure=ScriptedError(status, message or f"scripted error {status}", code, retry_after))

    def __add__(self, other: "Reply") -> "Reply":
        return replace(
            self,
            text=self.text + other.text,
            thinking=self.thinking + other.thinking,
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens if other.input_tokens is None else other.input_tokens,
            output_tokens=self.output_tokens if other.output_tokens is None else other.output_tokens,
            cached_tokens=self.cached_tokens or other.cached_tokens,
            stop=self.stop or other.stop,
            cut=self.cut or other.cut,
            failure=self.failure or other.failure,
        )


class Hold:
    """A reply that is kept back until `release`, so that a test can act in the middle of a Turn."""

    def __init__(self, reply: Reply | str) -> None:
        self.reply = reply
        self.reached = threading.Event()
        """Set once a request waits on this reply. From Trio, use `wait_reached`."""
        self._released = threading.Event()

    async def wait_reached(self) -> None:
        # In short waits, so that a cancelled test leaves no thread behind.
        while not await trio.to_thread.run_sync(self.reached.wait, 0.2):
            pass

    def release(self) -> None:
        self._released.set()

    def _serve(self) -> Reply | str:
        self.reached.set()
        self._released.wait()
        return self.reply
