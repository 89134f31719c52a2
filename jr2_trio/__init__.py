"""A durable orchestrator for LLM agents: statecharts on Trio.

Everything public is listed here, and loads on first use so that the `jr2` command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass

_HOMES = {
    "authoring.actions": (
        "answer",
        "cancel",
        "current_child",
        "current_run",
        "emit",
        "in_state",
        "raise_event",
        "send_parent",
        "send_to",
        "spawn",
        "stop",
    ),
    "authoring.agents": ("Agent", "Mcp"),
    "authoring.command": ("Command", "arg"),
    "authoring.config": ("Config", "Git", "GitCredential", "Provider", "Secret"),
    "authoring.customize": ("customize",),
    "authoring.dispatch": ("Dispatch",),
    "authoring.events": ("AgentFault", "Event", "WorkspaceLost", "from_event"),
    "authoring.function": ("Retry", "current_effect", "effect"),
    "authoring.http": ("Http", "basic", "bearer", "file"),
    "authoring.machine": ("Machine",),
    "authoring.open_body": ("OpenBody",),
    "authoring.pool": ("Source", "pool"),
    "authoring.push": ("Push",),
    "authoring.secrets": ("secret",),
    "authoring.slots": ("OPEN",),
    "authoring.states": ("State",),
    "authoring.workspace": ("WorkspaceHandles", "workspace"),
    "client": ("connect",),
    "embed": ("open_orchestrator",),
    "statechart.signals": ("Failure",),
    "wire.errors": ("Jr2Error", "LoadError", "RequestError"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> object:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
