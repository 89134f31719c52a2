"""Writes the generated parts of cli.md, http-api.md and config.md in docs/: `python -m tests.references`."""

import ast
import inspect
import itertools
import re
import types
import typing
from collections import abc

from pydantic import BaseModel

from jr2_trio.authoring.config import Config
from jr2_trio.cli.main import NAMES, build_app
from jr2_trio.server.openapi import openapi_document
from jr2_trio.server.routes import Band
from jr2_trio.server.table import ROUTES
from tests.needs import ROOT

MARKER = "<!-- The rest of this page is written by `python -m tests.references`. -->\n"


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def cli():
    text = build_app(described=NAMES).generate_docs()
    # Cyclopts leaves the name of the running program in the usage line of a nested command.
    commands = re.sub(r" -m (tests\.references|pytest)", "", text[text.index("## jr2 ") :])
    # The flags that choose an Orchestrator are explained once, above the marker.
    shared = r"\*\*Which Orchestrator\*\*:\n\n(\* .*\n)+"
    yield re.sub(shared, "It takes the flags that [choose an Orchestrator](#which-orchestrator).\n", commands).strip()


def http_api():
    document = openapi_document(ROUTES, "")
    for band in Band:
        yield f"## {band.value}"
        for route in (route for route in ROUTES if route.band is band):
            operation = document["paths"][route.path][route.method.lower()]
            yield from (f"### `{route.method} {route.path}`", route.about, "\n".join(facts_of(route, operation)))
    yield "## Types"
    yield "A field marked `?` is left out when it has no value."
    for name, schema in document["components"]["schemas"].items():
        fields = [
            [f"`{field}{'' if field in schema.get('required', ()) else '?'}`", shape(each)]
            for field, each in schema["properties"].items()
        ]
        yield from (f"### {name}", schema.get("description", ""), table(["Field", "Type"], fields))


def facts_of(route, operation):
    for parameter in operation["parameters"]:
        if parameter["in"] != "path":
            yield f"- {parameter['in'].capitalize()} `{parameter['name']}`: {parameter['description']}"
    if body := operation.get("requestBody"):
        yield f"- Body: {content_of(body)}, of at most {route.limit:,} bytes."
    for status, answer in operation["responses"].items():
        if int(status) < 400:
            about = "" if answer["description"] == "Success." else f": {answer['description']}"
            yield f"- {status}: {content_of(answer)}{about}."
    if refusals := [status for status in operation["responses"] if status >= "400" and status not in ("401", "403")]:
        yield f"- Refusals: {', '.join(refusals)}."


def content_of(message):
    for media, content in message.get("content", {}).items():
        return shape(content["schema"]) if "schema" in content else f"`{media}`"
    return "no body"


def shape(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(shape, forms))
    if "const" in schema or "enum" in schema:
        words = schema.get("enum") or [schema["const"]]
        return ", ".join(f"`{'true' if word is True else word}`" for word in words)
    if schema.get("type") == "array":
        return f"list of {shape(schema['items'])}"
    return "time" if schema.get("format") == "date-time" else schema.get("type", "any JSON")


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


PAGES = {"cli.md": cli, "http-api.md": http_api, "config.md": config}


def current_text(page):
    written, _ = (ROOT / "docs" / page).read_text().split(MARKER)
    return f"{written}{MARKER}\n" + "\n\n".join(filter(None, PAGES[page]())) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (ROOT / "docs" / page).write_text(current_text(page))
