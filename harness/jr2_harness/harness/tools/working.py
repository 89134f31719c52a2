"""The six Working tools. A class's docstring is what the model reads of that tool."""

import inspect
from functools import cache, partial
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jr2_harness.protocol.turns import JsonObject, ToolSpec
from jr2_harness.protocol.validation import explain

from .shell import COMMAND_TIMEOUT, LONGEST_TIMEOUT, Shell, ToolReply
from .tool import Output, Tool

_Encoding = Annotated[str | None, Field(description="Only for a file that is not UTF-8, such as cp1252.")]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Read(_Arguments):
    """Read a text file, up to 2000 lines or 50 KB at a time, or look at a PNG, JPEG, GIF or WebP image."""

    path: str
    offset: int | None = Field(None, ge=1, description="The first line to show, counted from 1.")
    limit: int | None = Field(None, ge=1, description="The most lines to show.")
    encoding: _Encoding = None


class Write(_Arguments):
    """Write a whole file, replacing what it held. Missing folders are made. A file keeps its line ends and encoding."""

    path: str
    content: str
    encoding: _Encoding = None


class TextEdit(_Arguments):
    oldText: str = Field(min_length=1, description="Exact text that occurs once in the file as it is now.")
    newText: str


class Edit(_Arguments):
    """Replace pieces of a file. The pieces must not overlap. Either all edits are made, or none."""

    path: str
    edits: list[TextEdit] = Field(min_length=1)
    encoding: _Encoding = None


class Bash(_Arguments):
    """Run a shell command in the working directory, with no stdin. Gives the last 2000 lines or 50 KB of its
    output. Each call is a new shell. Start a server in the background, with `&` and its output sent to a file.
    It runs until you kill it, or stop.
    """

    command: str
    timeout: float | None = Field(
        None, gt=0, description=f"Seconds until it is killed: {COMMAND_TIMEOUT} by default, {LONGEST_TIMEOUT} at most."
    )


class Grep(_Arguments):
    """Find lines that match a Python regular expression, as file:line:text, up to 200. Skips what git ignores."""

    pattern: str
    path: str | None = Field(None, description="A file or a folder; by default the working directory.")
    encoding: _Encoding = None


class Glob(_Arguments):
    """List files that match a pattern such as src/**/*.py, up to 200. Skips what git ignores. A pattern with
    no slash matches names at any depth.
    """

    pattern: str
    path: str | None = Field(None, description="A folder; by default the working directory.")


def working_tools(shell: Shell) -> list[Tool]:
    writers: list[type[_Arguments]] = [Write, Edit] if shell.access == "write" else []
    kinds: list[type[_Arguments]] = [Read, *writers, Bash, Grep, Glob]
    return [Tool(_spec(kind), partial(_run, shell, kind)) for kind in kinds]


@cache
def _spec(kind: type[_Arguments]) -> ToolSpec:
    description = " ".join((inspect.getdoc(kind) or "").split())
    return ToolSpec(name=kind.__name__.lower(), description=description, input=kind.model_json_schema())


async def _run(shell: Shell, kind: type[_Arguments], arguments: JsonObject, key: str) -> Output:
    try:
        checked = kind.model_validate(arguments).model_dump(exclude_none=True)
    except ValidationError as error:
        return Output(f"The arguments do not fit. {explain(error)}.", error=True)
    try:
        if kind is Bash:
            return await shell.run(**checked)
        return (await shell.ask(kind.__name__.lower(), checked, ToolReply)).output()
    except OSError as error:
        return Output(f"It could not be started: {error.strerror}.", error=True)
