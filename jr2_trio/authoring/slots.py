"""Slots: the named things that a state can run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Final, Generic, Literal, Self, TypeVar

from pydantic import JsonValue

from jr2_trio.outcomes import Outcome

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
    """Something with a name that a state can run."""

    kind: ClassVar[str]
    """The module of the actor that runs it: one of `jr2_trio.actors`, or the full name of any other."""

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


@dataclass(frozen=True, slots=True, kw_only=True)
class EffectNeeds:
    """What must be in place for an Effect to run. Load checks and both back ends read this, and not its kind."""

    program: Literal["Orchestrator", "Harness", "Effector"] = "Orchestrator"
    """Where its work is done, and so which process holds its secrets."""
    workspace: bool = False
    """Whether it works in a Workspace. Its program is then that Workspace's own, and otherwise the Instance's."""
    secrets: tuple[str, ...] = ()
    origin: str | None = None
    """The host that its program must reach, and the only one that is sent its secrets."""
    pushes: bool = False
    """Whether it needs the push credential of `repo_slot`; of every Repo Slot, if that is None."""
    repo_slot: str | None = None
    workflow: str | None = None
    """A Workflow that must exist: at `origin`, or else here."""


class EffectSlot(Slot, ABC, Generic[OkT, OutcomeT]):
    """A slot whose every run is on the ledger. `on_ok` receives `OkT`, and `on_outcome` receives `OutcomeT`."""

    idempotent: bool = False

    @property
    def needs(self) -> EffectNeeds:
        return EffectNeeds()

    @abstractmethod
    def encode_input(self, value: object) -> JsonValue:
        """The invoke's input as it is saved. An exception is a defect of that invocation."""

    @abstractmethod
    def decode_outcome(self, saved: JsonValue) -> OutcomeT:
        """The outcome model, which has `outcome` and `ok`, from its wire form."""

    @abstractmethod
    def ok_value(self, outcome: OutcomeT) -> OkT:
        """What `on_ok` receives for a successful outcome."""

    def encode_outcome(self, result: object) -> JsonValue:
        """The wire form of a result that a test gives in the Effect's place."""
        if not isinstance(result, Outcome):
            raise TypeError(f"{self.name} settles with an outcome from jr2_trio.outcomes; got {result!r}.")
        self.decode_outcome(result.wire())  # refuses an outcome of another kind of Effect
        return result.wire()

    def calling(self, stand_in: Callable[..., Any]) -> Self | None:
        """A copy whose own actor calls a test's `stand_in`. None if the stand-in must replace the actor."""
        return None

    def doc(self) -> dict[str, JsonValue] | None:
        """The slot's `EffectDoc`, if diagrams should show more than its name."""
        return None


class ServiceSlot(Slot):
    """jr2's own work, such as a Workspace's Lease. It is safe to repeat, and its input and result are JSON."""
