"""The `--input` flag: JSON on the command line, in a file, or on stdin."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from jr2_trio.wire import limits
from jr2_trio.wire.base import Json
from jr2_trio.wire.bodies import read_object
from jr2_trio.wire.errors import BadRequest, TooLarge

from .environment import decode_text, read_bytes
from .terminal import UsageError

Input = Annotated[str | None, Parameter(help="A JSON object, `@FILE` to read one, or `@-` for stdin.")]


def read_input(given: str | None, *, flag: str = "--input") -> dict[str, Json]:
    if given is None:
        return {}
    enough = limits.JSON_BODY_BYTES + 1
    if given == "@-":
        name, data = "stdin", sys.stdin.buffer.read(enough)
    elif given.startswith("@"):
        name, data = given[1:], read_bytes(Path(given[1:]).expanduser(), enough)
    else:
        name, data = flag, os.fsencode(given)
    if len(data) >= enough:
        raise TooLarge(f"{name} is larger than the limit of {limits.JSON_BODY_BYTES:,} bytes")
    try:
        return read_object(decode_text(data, name).encode(), name)
    except BadRequest as error:
        is_file = name == flag and os.path.isfile(given)
        raise UsageError(f"{error}. To read that file, write @{given}" if is_file else str(error)) from None
