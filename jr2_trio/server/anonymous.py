"""What a caller with no token sees of a run: only words that the Workflow's published Machine has too.

A run's data can reach an observation as a name. A pool makes a worker's id from its item, and a Chart that a caller or
a model wrote names its own states and events. Each such word is replaced by an alias that stays the same for as long as
the server runs.
"""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jr2_trio.wire.base import Json
from jr2_trio.wire.docs import MachineDoc
from jr2_trio.wire.frames import Frame


@dataclass(frozen=True, slots=True)
class Anonymous:
    public: frozenset[str]
    takes_charts: bool
    """Whether a run may bring states and events of its own."""
    key: bytes

    @classmethod
    def of(cls, doc: MachineDoc | None, *, takes_charts: bool, key: bytes) -> "Anonymous":
        return cls(frozenset(("root", *_words(doc and doc.model_dump(mode="json")))), takes_charts, key)

    def run(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """An observation, or a child in one, in wire form."""
        children = [self.run(child) | {"id": self._word(child["id"])} for child in observation["children"]]
        value = self._value(observation["value"]) if self.takes_charts else observation["value"]
        return {**observation, "value": value, "children": children}

    def frame(self, frame: Frame) -> Frame:
        data: Any = frame.data
        match frame.event:
            case "runs":
                data = list(map(self.run, data))
            case "status":
                data = self.run(data)
            case "retry":
                data = data | {"child": self._word(data["child"])}
            case "emit" if self.takes_charts:
                data = data | {"type": self._word(data["type"])}
        return Frame(frame.event, data)

    def _value(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._word(state): self._value(inner) for state, inner in value.items()}
        return self._word(value) if isinstance(value, str) else value

    def _word(self, word: str) -> str:
        return word if word in self.public else "~" + hmac.digest(self.key, word.encode(), "sha256").hex()[:10]


def _words(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _words(inner)
