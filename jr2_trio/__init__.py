"""A durable orchestrator for LLM agents: statecharts on Trio.

Everything public is listed here, and loads on first use so that the `jr2` command starts quickly.
"""

from typing import TYPE_CHECKING

from . import _exports

if TYPE_CHECKING:
    from jr2_harness.protocol.turns import ThinkingLevel
    from jr2_trio.authoring.effects.command import Command, arg
    from jr2_trio.authoring.effects.dispatch import Dispatch
    from jr2_trio.authoring.effects.function import Retry, current_effect, effect
    from jr2_trio.authoring.effects.http import Http, basic, bearer, file
    from jr2_trio.authoring.effects.push import Push
    from jr2_trio.authoring.effects.secrets import secret
    from jr2_trio.authoring.machines.actions import (
        answer,
        cancel,
        current_child,
        current_run,
        emit,
        in_state,
        label,
        raise_event,
        send_parent,
        send_to,
        spawn,
        steer,
        stop,
    )
    from jr2_trio.authoring.machines.events import AgentFault, Event, WorkspaceLost, from_event
    from jr2_trio.authoring.machines.look import Look
    from jr2_trio.authoring.machines.machine import Machine
    from jr2_trio.authoring.machines.states import Invocation, State
    from jr2_trio.authoring.wrappers.customize import customize
    from jr2_trio.authoring.wrappers.open_body import ChartText, OpenBody
    from jr2_trio.authoring.wrappers.pool import PoolOutput, Source, pool
    from jr2_trio.authoring.wrappers.workspace import FindCommit, FindLooseEnds, WorkspaceHandles, workspace
    from jr2_trio.authoring.wrappers.workspace_options import Setup

    from .authoring.agents import Agent, Mcp, ModelOf
    from .authoring.ask import Ask
    from .authoring.attachments import Attachment
    from .authoring.config import (
        Caller,
        Cluster,
        Config,
        Delivery,
        Git,
        GitCredential,
        GitIdentity,
        GitPush,
        GitSigning,
        Group,
        Issuer,
        Notify,
        Prices,
        Provider,
        RunLimit,
        Sandbox,
        Schedule,
        Secret,
        Webhook,
    )
    from .authoring.durations import Duration
    from .authoring.programs import Acp, ClaudeCode, Codex
    from .authoring.slots import OPEN, EffectSlot, Open
    from .client import connect
    from .embed import open_orchestrator
    from .handles import Jr2, Run
    from .statechart.signals import Failure, Fault
    from .sync_client import SyncJr2, SyncRun, connect_sync
    from .wire.closing import closing_nothing
    from .wire.errors import (
        BadRequest,
        Conflict,
        DriftError,
        Forbidden,
        Jr2Error,
        LoadError,
        NoAnswer,
        NotFound,
        RequestError,
        StoreError,
        TooLarge,
        TooMany,
        Unauthorized,
        Unavailable,
        Unprocessable,
    )

__all__ = [
    "OPEN",
    "Acp",
    "Agent",
    "AgentFault",
    "Ask",
    "Attachment",
    "BadRequest",
    "Caller",
    "ChartText",
    "ClaudeCode",
    "Cluster",
    "Codex",
    "Command",
    "Config",
    "Conflict",
    "Delivery",
    "Dispatch",
    "DriftError",
    "Duration",
    "EffectSlot",
    "Event",
    "Failure",
    "Fault",
    "FindCommit",
    "FindLooseEnds",
    "Forbidden",
    "Git",
    "GitCredential",
    "GitIdentity",
    "GitPush",
    "GitSigning",
    "Group",
    "Http",
    "Invocation",
    "Issuer",
    "Jr2",
    "Jr2Error",
    "LoadError",
    "Look",
    "Machine",
    "Mcp",
    "ModelOf",
    "NoAnswer",
    "NotFound",
    "Notify",
    "Open",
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
    "Setup",
    "Source",
    "State",
    "StoreError",
    "SyncJr2",
    "SyncRun",
    "ThinkingLevel",
    "TooLarge",
    "TooMany",
    "Unauthorized",
    "Unavailable",
    "Unprocessable",
    "Webhook",
    "WorkspaceHandles",
    "WorkspaceLost",
    "answer",
    "arg",
    "basic",
    "bearer",
    "cancel",
    "closing_nothing",
    "connect",
    "connect_sync",
    "current_child",
    "current_effect",
    "current_run",
    "customize",
    "effect",
    "emit",
    "file",
    "from_event",
    "in_state",
    "label",
    "open_orchestrator",
    "pool",
    "raise_event",
    "secret",
    "send_parent",
    "send_to",
    "spawn",
    "steer",
    "stop",
    "workspace",
]

_HOMES = {
    "authoring.machines.actions": (
        "answer",
        "cancel",
        "current_child",
        "current_run",
        "emit",
        "in_state",
        "label",
        "raise_event",
        "send_parent",
        "send_to",
        "spawn",
        "steer",
        "stop",
    ),
    "authoring.agents": ("Agent", "Mcp", "ModelOf", "ThinkingLevel"),
    "authoring.ask": ("Ask",),
    "authoring.attachments": ("Attachment",),
    "authoring.effects.command": ("Command", "arg"),
    "authoring.config": (
        "Caller",
        "Cluster",
        "Config",
        "Delivery",
        "Git",
        "GitCredential",
        "GitIdentity",
        "GitPush",
        "GitSigning",
        "Group",
        "Issuer",
        "Notify",
        "Prices",
        "Provider",
        "RunLimit",
        "Sandbox",
        "Schedule",
        "Secret",
        "Webhook",
    ),
    "authoring.wrappers.customize": ("customize",),
    "authoring.effects.dispatch": ("Dispatch",),
    "authoring.machines.events": ("AgentFault", "Event", "WorkspaceLost", "from_event"),
    "authoring.effects.function": ("Retry", "current_effect", "effect"),
    "authoring.effects.http": ("Http", "basic", "bearer", "file"),
    "authoring.machines.look": ("Look",),
    "authoring.machines.machine": ("Machine",),
    "authoring.wrappers.open_body": ("ChartText", "OpenBody"),
    "authoring.wrappers.pool": ("PoolOutput", "Source", "pool"),
    "authoring.effects.push": ("Push",),
    "authoring.effects.secrets": ("secret",),
    "authoring.durations": ("Duration",),
    "authoring.programs": ("Acp", "ClaudeCode", "Codex"),
    "authoring.slots": ("OPEN", "EffectSlot", "Open"),
    "authoring.machines.states": ("Invocation", "State"),
    "authoring.wrappers.workspace": ("FindCommit", "FindLooseEnds", "WorkspaceHandles", "workspace"),
    "authoring.wrappers.workspace_options": ("Setup",),
    "client": ("connect",),
    "handles": ("Jr2", "Run"),
    "embed": ("open_orchestrator",),
    "statechart.signals": ("Failure", "Fault"),
    "sync_client": ("SyncJr2", "SyncRun", "connect_sync"),
    "wire.closing": ("closing_nothing",),
    "wire.errors": (
        "BadRequest",
        "Conflict",
        "DriftError",
        "Forbidden",
        "Jr2Error",
        "LoadError",
        "NoAnswer",
        "NotFound",
        "RequestError",
        "StoreError",
        "TooLarge",
        "TooMany",
        "Unauthorized",
        "Unavailable",
        "Unprocessable",
    ),
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt import
    __getattr__ = _exports.loader(__name__, _HOMES)
