"""Tools for testing your own Workflows. Each loads on first use, so the pytest plugin costs nothing."""

from typing import TYPE_CHECKING

from jr2_trio import _exports

if TYPE_CHECKING:
    from .crash import crash_everywhere
    from .model import Hold, ModelRequest, Reply, ScriptedModel
    from .simulation import Simulation, simulate

__all__ = ["Hold", "ModelRequest", "Reply", "ScriptedModel", "Simulation", "crash_everywhere", "simulate"]

_HOMES = {
    "crash": ("crash_everywhere",),
    "model": ("Hold", "ModelRequest", "Reply", "ScriptedModel"),
    "simulation": ("Simulation", "simulate"),
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt import
    __getattr__ = _exports.loader(__name__, _HOMES)
