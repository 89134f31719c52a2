"""docs/api.md, from the signatures and docstrings of the exported names."""

import ast
import importlib
import inspect
import itertools
import sys
import textwrap
import typing
from pathlib import Path

from pydantic import BaseModel

from jr2_trio import Agent, EffectSlot, Retry
from jr2_trio.authoring.config.section import Section
from jr2_trio.authoring.machines.states import DecoratorOn

MODULES = ["", ".outcomes", ".testing", ".machines.task", ".machines.pull_request", ".forges"]
# The methods of these are for the runtime, but for `require`.
SLOTS = (Agent, EffectSlot, Retry)


def python_api():
    shown = []
    for module in (importlib.import_module(f"jr2_trio{suffix}") for suffix in MODULES):
        yield f"## {module.__name__}"
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if any(value is each for each in shown):
                continue
            shown.append(value)
            yield f"### {name}"
            yield from entry(name, value)


def entry(name, value):
    if inspect.isfunction(value):
        yield from (call(name, value), inspect.getdoc(value))
    elif not inspect.isclass(value):
        yield from alias(name)
    elif issubclass(value, Section):
        yield f"A part of the [Config](config.md#{name.lower()})."
    else:
        yield from (constructor(name, value), inspect.cleandoc(value.__doc__ or ""), "\n".join(members(value)))


def alias(name):
    """A constant or a type's other name, as its module assigns it, and the docstring that follows that."""
    for path in sorted(
        {getattr(each, "__file__", None) for key, each in sys.modules.items() if key[:4] == "jr2_"} - {None}
    ):
        for line, after in itertools.pairwise([*ast.parse(Path(path).read_text()).body, None]):
            target = line.targets[0] if isinstance(line, ast.Assign) else getattr(line, "target", None)
            if getattr(target, "id", None) == name:
                return [after.value.value if isinstance(after, ast.Expr) else f"`{ast.unparse(line.value)}`"]
    raise LookupError(name)


def constructor(name, kind):
    if issubclass(kind, BaseModel):
        return kind.model_fields and "Fields: " + ", ".join(f"`{field}`" for field in kind.model_fields) + "."
    is_handed_out = name in (
        "State",
        "Invocation",
        "Jr2",
        "Run",
        "SyncJr2",
        "SyncRun",
        "Simulation",
        "HostedRepo",
        "Open",
    )
    return "" if is_handed_out or issubclass(kind, Exception) else call(name, kind)


def members(kind):
    own = vars(kind) | ({"keep": DecoratorOn.keep} if kind.__name__ == "Invocation" else {})
    for name, member in own.items():
        function = getattr(member, "__func__", member)
        is_public = not name.startswith("_") and (name == "require" or not issubclass(kind, SLOTS))
        if is_public and (inspect.isfunction(function) or isinstance(member, property)) and function.__doc__:
            head = name if isinstance(member, property) else signature(name, function)
            yield f"- `{head}`: " + textwrap.indent(inspect.getdoc(function), "  ").lstrip()


def call(name, function):
    return "```text\n" + textwrap.fill(signature(name, function), 110, subsequent_indent="    ") + "\n```"


def signature(name, function):
    overloads = typing.get_overloads(function) if inspect.isfunction(function) else []
    forms = [inspect.signature(each) for each in overloads or [function]]
    parameters = [
        each.replace(annotation=each.empty, default=each.default if is_plain(each.default) else Unshown())
        for each in max(forms, key=lambda form: len(form.parameters)).parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return f"{'await ' * inspect.iscoroutinefunction(function)}{name}{inspect.Signature(parameters)}".replace("'", '"')


def is_plain(default):
    return default in (None, (), inspect.Parameter.empty) or type(default) in (str, int, float, bool)


class Unshown:
    def __repr__(self):
        return "..."
