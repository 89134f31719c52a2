"""Where in the user's code something was written, for load errors and defects."""

import os
import sys
import sysconfig
import traceback
from pathlib import Path

from jr2_trio.wire.errors import LoadError

_PACKAGE = str(Path(__file__).parent.parent) + os.sep
_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def caller() -> str:
    """`file:line` of the nearest frame outside jr2."""
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{_short(frame.f_code.co_filename)}:{frame.f_lineno}"


def refusal(problem: str) -> LoadError:
    """A load error that points at the user's line."""
    return LoadError(f"{problem} ({caller()})")


def raised_at(error: BaseException) -> str | None:
    """`file:line, in function` of the user's last frame before `error`. A library's counts only if there is none."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    outside = [(code, line) for code, line in frames if not _is_machinery(code.co_filename)]
    own = [(code, line) for code, line in outside if not code.co_filename.startswith(_LIBRARIES)]
    if not outside:
        return None
    code, line = own[-1] if own else outside[0]
    return f"{_short(code.co_filename)}:{line}, in {code.co_name}"


def _is_machinery(file: str) -> bool:
    return file.startswith((_PACKAGE, "<frozen", "<string>")) or f"{os.sep}pydantic{os.sep}" in file


def _short(file: str) -> str:
    # A published Workflow runs from a copy in the state folder; the user knows it by its path in the Instance.
    _, found, rest = file.rpartition(f"{os.sep}workflows{os.sep}")
    return f"workflows{os.sep}{rest}" if found else file.removeprefix(os.getcwd() + os.sep)
