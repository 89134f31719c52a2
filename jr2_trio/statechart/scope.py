"""How user code inside a step reaches that step."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .macrostep import Macrostep

STEPPING: ContextVar[Macrostep | None] = ContextVar("jr2_stepping", default=None)


def reading(call: str) -> Macrostep:
    """The step whose guard or action is running."""
    step = STEPPING.get()
    if step is None:
        raise RuntimeError(f"{call}() works only inside a Machine's action or guard.")
    return step


def acting(call: str) -> Macrostep:
    """The step whose action is running."""
    step = reading(call)
    if not step.in_action:
        raise RuntimeError(f"{call}() works only inside an action; guards and inputs only read. Move it to do=.")
    return step
