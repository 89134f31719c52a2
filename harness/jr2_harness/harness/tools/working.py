"""The six Working tools. A class's docstring is what the model reads of that tool."""

import inspect
import json
import subprocess
import sys
from contextlib import suppress
from functools import partial

import trio
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jr2_harness.harness.providers.messages import Image
from jr2_harness.processes.confine import open_confined
from jr2_harness.protocol.turns import JsonObject, ToolSpec
from jr2_harness.protocol.validation import explain

from . import files
from .shell import Shell
from .tool import Output, Tool, clipped

_FILE_TOOL_TIMEOUT = 60
_LARGEST_ANSWER = 8 * 2**20


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Read(_Arguments):
    """Read a text file, up to 2000 lines or 50 KB at a time, or look at a PNG, JPEG, GIF or WebP image."""

    path: str
    offset: int | None = Field(None, ge=1, description="The first line to show, counted from 1.")
    limit: int | None = Field(None, ge=1, description="The most lines to show.")


class Write(_Arguments):
    """Write a whole file, replacing what it held. Missing folders are made."""

    path: str
    content: str


class Change(_Arguments):
    oldText: str = Field(min_length=1, description="Exact text that occurs once in the file as it is now.")
    newText: str


class Edit(_Arguments):
    """Replace pieces of a file. The pieces must not overlap. Either all edits are made, or none."""

    path: str
    edits: list[Change] = Field(min_length=1)


class Bash(_Arguments):
    """Run a shell command in the working directory, with no stdin. Gives the last 2000 lines or 50 KB of its
    output. Each call is a new shell. What it leaves in the background runs until you stop, and a later call
    cannot signal it.
    """

    command: str
    timeout: float | None = Field(None, gt=0, description="Seconds after which it is killed.")


class Grep(_Arguments):
    """Find lines that match a regular expression, as file:line:text, up to 200. Skips what git ignores."""

    pattern: str
    path: str | None = Field(None, description="A file or a folder; by default the working directory.")


class Glob(_Arguments):
    """List files that match a pattern such as src/**/*.py, up to 200. Skips what git ignores. A pattern with
    no slash matches names at any depth.
    """

    pattern: str
    path: str | None = Field(None, description="A folder; by default the working directory.")


class _FileAnswer(BaseModel):
    text: str
    error: bool = False
    image: Image | None = None


def working_tools(shell: Shell) -> list[Tool]:
    writers: list[type[_Arguments]] = [Write, Edit] if shell.access == "write" else []
    kinds: list[type[_Arguments]] = [Read, *writers, Bash, Grep, Glob]
    return [Tool(_spec(kind), partial(_run, shell, kind)) for kind in kinds]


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
        return await _run_file_tool(shell, {"tool": kind.__name__.lower(), "arguments": checked})
    except (OSError, ValueError) as error:
        return Output(f"It could not be started in {shell.cwd}: {error}", error=True)


async def _run_file_tool(shell: Shell, call: JsonObject) -> Output:
    argv = [sys.executable, "-I", "-S", "-X", "utf8", files.__file__]
    printed = bytearray()
    with trio.move_on_after(_FILE_TOOL_TIMEOUT) as limit:
        async with open_confined(
            shell.confinement, argv, access=shell.access, cwd=shell.cwd, stdin=subprocess.PIPE
        ) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            with suppress(trio.BrokenResourceError):  # it died at its start, and its output says why
                await process.stdin.send_all(json.dumps(call).encode())
            await process.stdin.aclose()
            while len(printed) < _LARGEST_ANSWER and (data := await process.stdout.receive_some()):
                printed += data
    if limit.cancelled_caught:
        return Output(f"Stopped after {_FILE_TOOL_TIMEOUT} s. Narrow the pattern or the path.", error=True)
    try:
        answer = _FileAnswer.model_validate_json(printed)
    except ValidationError:
        return Output(f"The tool was cut short. {clipped(printed.decode(errors='replace'), 2000)}", error=True)
    return Output(answer.text, answer.error, (answer.image,) if answer.image else ())
