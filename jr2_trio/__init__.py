"""A durable orchestrator for LLM agents: statecharts on Trio.

Everything public is listed here, and loads on first use so that the `jr2` command starts quickly.
"""

from typing import TYPE_CHECKING

from . import _exports

if TYPE_CHECKING:
    from .authoring.actions import (
        answer,
        cancel,
        current_child,
        current_run,
        emit,
        in_state,
        raise_event,
        send_parent,
        send_to,
        spawn,
        stop,
    )
    from .authoring.agents import Agent, Mcp
    from .authoring.command import Command, arg
    from .authoring.config import (
        Cluster,
        Config,
        Delivery,
        Git,
        GitCredential,
        GitIdentity,
        GitPush,
        GitSigning,
        Prices,
        Provider,
        RunLimit,
        Sandbox,
        Schedule,
        Secret,
        Webhook,
    )
    from .authoring.customize import customize
    from .authoring.dispatch import Dispatch
    from .authoring.events import AgentFault, Event, WorkspaceLost, from_event
    from .authoring.function import Retry, current_effect, effect
    from .authoring.http import Http, basic, bearer, file
    from .authoring.machine import Machine
    from .authoring.open_body import ChartText, OpenBody
    from .authoring.pool import PoolOutput, Source, pool
    from .authoring.push import Push
    from .authoring.secrets import secret
    from .authoring.slots import OPEN
    from .authoring.states import State
    from .authoring.workspace import WorkspaceHandles, workspace
    from .client import connect
    from .embed import open_orchestrator
    from .handles import Jr2, Run
    from .statechart.signals import Failure, Fault
    from .wire.errors import Jr2Error, LoadError, RequestError

__all__ = [
    "OPEN",
    "Agent",
    "AgentFault",
    "ChartText",
    "Cluster",
    "Command",
    "Config",
    "Delivery",
    "Dispatch",
    "Event",
    "Failure",
    "Fault",
    "Git",
    "GitCredential",
    "GitIdentity",
    "GitPush",
    "GitSigning",
    "Http",
    "Jr2",
    "Jr2Error",
    "LoadError",
    "Machine",
    "Mcp",
    "OpenBody",
    "PoolOutput",
    "Prices",
    "Provider",
    "Push",
    "RequestError",
    "Retry",
    "Run",
    "RunLimit",
    "Sandbox",
    "Schedule",
    "Secret",
    "Source",
    "State",
    "Webhook",
    "WorkspaceHandles",
    "WorkspaceLost",
    "answer",
    "arg",
    "basic",
    "bearer",
    "cancel",
    "connect",
    "current_child",
    "current_effect",
    "current_run",
    "customize",
    "effect",
    "emit",
    "file",
    "from_event",
    "in_state",
    "open_orchestrator",
    "pool",
    "raise_event",
    "secret",
    "send_parent",
    "send_to",
    "spawn",
    "stop",
    "workspace",
]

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
    "authoring.config": (
        "Cluster",
        "Config",
        "Delivery",
        "Git",
        "GitCredential",
        "GitIdentity",
        "GitPush",
        "GitSigning",
        "Prices",
        "Provider",
        "RunLimit",
        "Sandbox",
        "Schedule",
        "Secret",
        "Webhook",
    ),
    "authoring.customize": ("customize",),
    "authoring.dispatch": ("Dispatch",),
    "authoring.events": ("AgentFault", "Event", "WorkspaceLost", "from_event"),
    "authoring.function": ("Retry", "current_effect", "effect"),
    "authoring.http": ("Http", "basic", "bearer", "file"),
    "authoring.machine": ("Machine",),
    "authoring.open_body": ("ChartText", "OpenBody"),
    "authoring.pool": ("PoolOutput", "Source", "pool"),
    "authoring.push": ("Push",),
    "authoring.secrets": ("secret",),
    "authoring.slots": ("OPEN",),
    "authoring.states": ("State",),
    "authoring.workspace": ("WorkspaceHandles", "workspace"),
    "client": ("connect",),
    "handles": ("Jr2", "Run"),
    "embed": ("open_orchestrator",),
    "statechart.signals": ("Failure", "Fault"),
    "wire.errors": ("Jr2Error", "LoadError", "RequestError"),
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt import
    __getattr__ = _exports.loader(__name__, _HOMES)
