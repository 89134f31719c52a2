"""Slots: the named things that a state can run."""

import re
from abc import ABC, abstractmethod
from enum import Enum
from typing import Any, ClassVar, Final, Generic, Self, TypeVar

from pydantic import JsonValue

from .origins import caller, refusal

OkT = TypeVar("OkT")
OutcomeT = TypeVar("OutcomeT")


class Open(Enum):
    """The type of `OPEN`."""

    OPEN = "open"

    def __repr__(self) -> str:
        return "OPEN"


OPEN: Final = Open.OPEN
"""Stands for a part that whoever uses the Machine must bind with `customize`."""


class Slot:
    """Something with a name that a state can run. `kind` picks the actor that runs it."""

    kind: ClassVar[str]

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise refusal(
                f"{type(self).__name__}: the first argument is the slot's name, in letters, digits, _ and -; "
                f"got {name!r}."
            )
        self.name = name
        self.origin = caller()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def open_parts(self) -> tuple[str, ...]:
        """The names of the parts that are still `OPEN`."""
        return ()

    def bound(self, parts: dict[str, Any]) -> Self:
        """A copy with these parts set, checked again. This is what `customize` calls."""
        raise refusal(f"{self.name} has no part to bind; got {', '.join(parts)}.")


class EffectSlot(Slot, ABC, Generic[OkT, OutcomeT]):
    """A slot whose every run is on the ledger. `on_ok` receives `OkT`, and `on_outcome` receives `OutcomeT`."""

    @abstractmethod
    def encode_input(self, value: object) -> JsonValue:
        """The invoke's input as it is saved. An exception is a defect of that invocation."""

    @abstractmethod
    def decode_outcome(self, saved: JsonValue) -> OutcomeT:
        """The outcome model, which has `outcome` and `ok`, from its wire form."""

    @abstractmethod
    def ok_value(self, outcome: OutcomeT) -> OkT:
        """What `on_ok` receives for a successful outcome."""

    @abstractmethod
    def doc(self) -> dict[str, JsonValue]:
        """The slot's `EffectDoc`."""


class ServiceSlot(Slot):
    """jr2's own work, such as a Workspace's Lease. It is safe to repeat, and its input and result are JSON."""
