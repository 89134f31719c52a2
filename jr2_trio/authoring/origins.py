"""Where in the user's code something was written, for load errors."""

import os
import sys
from pathlib import Path

from jr2_trio.wire.errors import LoadError

_PACKAGE = str(Path(__file__).parent.parent) + os.sep


def caller() -> str:
    """`file:line` of the nearest frame outside jr2."""
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{_short(frame.f_code.co_filename)}:{frame.f_lineno}"


def refusal(problem: str) -> LoadError:
    """A load error that points at the user's line."""
    return LoadError(f"{problem} ({caller()})")


def _is_machinery(file: str) -> bool:
    return file.startswith((_PACKAGE, "<frozen", "<string>")) or f"{os.sep}pydantic{os.sep}" in file


def _short(file: str) -> str:
    # A published Workflow runs from a copy in the state folder; the user knows it by its path in the Instance.
    _, found, rest = file.rpartition(f"{os.sep}workflows{os.sep}")
    return f"workflows{os.sep}{rest}" if found else file.removeprefix(os.getcwd() + os.sep)
