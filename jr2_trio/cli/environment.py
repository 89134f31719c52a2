"""The Instance around the working folder, and its `.env`."""

import io
import os
from pathlib import Path

from jr2_trio.assembly.instance import find_instance
from jr2_trio.wire.errors import Jr2Error, LoadError


def enclosing_instance() -> Path | None:
    """The root of the Instance that holds the working folder, if there is one."""
    try:
        return find_instance()
    except LoadError:
        return None


def read_text(path: Path) -> str:
    """A file that a person saved, or an error that says what is wrong with it."""
    return decode_text(read_bytes(path), str(path))


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise Jr2Error(f"cannot read {path}: {error.strerror}") from None


def decode_text(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Jr2Error(f"{name} is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise Jr2Error(f"{name} is not UTF-8 text (it holds a zero byte, as UTF-16 does); save it as UTF-8")
    return text


def load_dotenv() -> None:
    """Add the Instance's `.env` to the environment. A variable that is already set wins.

    Values are taken as written, since a key may hold a `$`.
    """
    root = enclosing_instance()
    if root is None or not (root / ".env").is_file():
        return
    from dotenv.parser import parse_stream

    path = root / ".env"
    values = {}
    for binding in parse_stream(io.StringIO(read_text(path), newline=None)):
        if binding.error or (binding.key is not None and binding.value is None):
            # The line itself is not shown, since it may hold a secret.
            text = binding.original.string
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise Jr2Error(f"{path}:{line}: expected NAME=value, with any quotes closed")
        if binding.key is not None and binding.value is not None:
            values[binding.key] = binding.value
    for name, value in values.items():
        # As UTF-8 bytes, whatever the locale.
        os.environ.setdefault(os.fsdecode(name.encode()), os.fsdecode(value.encode()))
