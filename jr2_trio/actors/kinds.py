"""Which module runs each kind of slot. They load on first use: most programs need few of them."""

from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

from pydantic import JsonValue

from .host import Cause, Host, Row, Services, Transcript


class ActorModule(Protocol):
    async def run(self, host: Host, slot: Any) -> JsonValue: ...
    async def end(self, services: Services, data: Row, cause: Cause) -> tuple[str, Row] | Transcript | None:
        """Only a module whose actors leave a `Duty` has this."""


@cache
def actor_module(kind: str) -> ActorModule:
    name = "turn" if kind == "agent" else kind
    return cast(ActorModule, import_module(name if "." in name else f"{__package__}.{name}"))
