"""docs/config.md, from the Config's sections."""

import ast
import inspect
import itertools
import types
import typing
from collections import abc

from pydantic import BaseModel

from jr2_trio.authoring.config import Config

from .markdown import table


def config():
    sections = [Config]
    for section in sections:
        notes = attribute_docstrings(section)
        rows = [
            [f"`{name}`", type_of(field.annotation, sections), default_of(field), notes.get(name, "")]
            for name, field in section.model_fields.items()
        ]
        about = inspect.cleandoc(section.__doc__ or "")
        yield from (f"## {section.__name__}", about, table(["Setting", "Type", "Default", "Meaning"], rows))


def attribute_docstrings(section):
    notes = {}
    for kind in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        for field, note in itertools.pairwise(ast.parse(inspect.getsource(kind)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr):
                notes[field.target.id] = note.value.value
    return notes


def type_of(kind, sections):
    """A type in words. Each section that it names is added to `sections`."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return type_of(parts[0], sections)
    if origin is typing.Literal:
        return " or ".join(f'`"{word}"`' for word in parts)
    if origin in (typing.Union, types.UnionType):
        words = [type_of(part, sections) for part in parts if part is not types.NoneType]
        return "duration" if "timedelta" in words else " or ".join(words)
    if origin in (abc.Mapping, dict):
        return f"dict of {type_of(parts[1], sections)}"
    if origin in (abc.Sequence, list, tuple):
        return f"list of {type_of(parts[0], sections)}"
    if origin is abc.Callable:
        return "function"
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        sections += [] if kind in sections else [kind]
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    return kind.__name__


def default_of(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or isinstance(value, BaseModel) or value in ((), {}):
        return ""
    return f"`{list(value) if isinstance(value, tuple) else value!r}`".replace("'", '"')
