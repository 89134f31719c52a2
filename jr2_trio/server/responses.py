"""What the server sends back: a body that is at hand, or one that is written piece by piece."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class WholeResponse:
    body: bytes
    headers: Mapping[str, str]
    status: int = 200


class StreamedResponse(ABC):
    """It lasts until `pour` returns or its client leaves."""

    status = 200
    headers: Mapping[str, str]

    @abstractmethod
    async def pour(self, write: Callable[[bytes], Awaitable[None]]) -> None: ...
