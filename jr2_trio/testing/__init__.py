"""Tools for testing your own Workflows. Each loads on first use, so the pytest plugin costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .crash import crash_everywhere
    from .model import Hold, ModelRequest, Reply, ScriptedModel
    from .simulation import Simulation, simulate

__all__ = ["Hold", "ModelRequest", "Reply", "ScriptedModel", "Simulation", "crash_everywhere", "simulate"]

_HOMES = {
    "Hold": "model",
    "ModelRequest": "model",
    "Reply": "model",
    "ScriptedModel": "model",
    "Simulation": "simulation",
    "crash_everywhere": "crash",
    "simulate": "simulation",
}


def _load(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt import
    __getattr__ = _load
