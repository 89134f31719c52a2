"""What a program may rely on, one fact a line. `python -m tests.release.surface` adds new facts to surface.txt.

A line is never removed or changed: that would break a program written against a release.
"""

import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from jr2_trio.cli.main import NAMES, build_app
from jr2_trio.server.routes import Band
from jr2_trio.server.table import ROUTES

PINNED = Path(__file__).with_name("surface.txt")
MODULES = (
    "jr2_trio",
    "jr2_trio.outcomes",
    "jr2_trio.testing",
    "jr2_trio.machines.task",
    "jr2_trio.machines.pull_request",
    "jr2_trio.forges",
)
HANDED_OUT = {  # what users get from a call and never import
    "jr2_trio.authoring.machines.actions": ("CurrentRun",),
    "jr2_trio.authoring.effects.function": ("CurrentEffect",),
    "jr2_trio.authoring.machines.states": ("Invocation",),
    "jr2_trio.embed": ("Embedded",),
    "jr2_trio.wire.runs": ("GateView", "OpenGate", "ResumeReport", "RunDetail", "Usage"),
}
NEVER_CONSTRUCTED = ("Delivery", "Jr2", "ModelRequest", "Run", "Simulation", "State")
INTERNAL = (
    "jr2_trio.Delivery.acts",
    "jr2_trio.Failure.as_output",
    "jr2_trio.Retry.pause_after",
    *(f"jr2_trio.testing.Reply{way}{part}" for way in ".(" for part in ("calls", "failure")),
)
SLOT_MACHINERY = ("jr2_trio.authoring.slots", "jr2_trio.authoring.effects.slot")


def parameters(name, function):
    """Each with its place if it can be given by position. A required one is marked, so none can be added unseen."""
    yield f"{name}()"
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(listed):
        position = f" at {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        is_required = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        yield f"{name}({each.name}){position}{' required' * is_required}"


def members(name, kind):
    if issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
        return
    if is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in fields(kind) if not field.name.startswith("_"))
    if any(base.__module__ in SLOT_MACHINERY for base in kind.__mro__):
        return
    for member, value in inspect.getmembers(kind):
        if not member.startswith("_") and (inspect.isfunction(value) or inspect.ismethod(value)):
            yield from parameters(f"{name}.{member}", value)
        elif not member.startswith("_") and isinstance(value, property):
            yield f"{name}.{member}"


def python():
    for module in map(import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isfunction(value):
                yield from parameters(name, value)
            elif inspect.isclass(value):
                if short not in NEVER_CONSTRUCTED and not issubclass(value, BaseModel | Exception):
                    yield from parameters(name, value)
                yield from members(name, value)
    for home, names in HANDED_OUT.items():
        for name in names:
            yield from members(name, getattr(import_module(home), name))


def command_line(app, words):
    for verb in app:
        if not verb.startswith("-"):
            command = app[verb]
            yield f"{words} {verb}"
            if command.default_command is not None:
                arguments = command.assemble_argument_collection()
                flags = {name for argument in arguments if argument.parse for name in argument.names}
                yield from (f"{words} {verb} {flag}" for flag in flags if re.fullmatch(r"--?[\w-]+", flag))
            yield from command_line(command, f"{words} {verb}")


def token_for(band):
    """Which of the Orchestrator's own tokens opens it by default. A Caller's scopes only ever add to that."""
    own = {Band.PUBLIC: "open", Band.OPEN: "open", Band.AUTHENTICATED: "authenticated", Band.PUBLISH: "publish"}
    return own.get(band, "instance")


def current():
    routes = (f"{route.method} {route.path} [{token_for(route.band)}]" for route in ROUTES)
    names = (fact for fact in python() if not fact.startswith(INTERNAL))
    return {*names, *command_line(build_app(described=NAMES), "jr2"), *routes}


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(pinned() | current())) + "\n")
