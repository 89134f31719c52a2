"""Which file a model means by a path, and how a file's name is shown so that it can be given back."""

import os
import re
import stat
import unicodedata
from typing import Any, BinaryIO

Answer = dict[str, Any]
"""`{text, error?, image?}`."""

MARK = re.compile("⟦([0-9A-F]{2})⟧")
"""How a byte that is not text is shown, and how the model writes one."""
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f\udc80-\udcff]")
_MISSPELLINGS = {
    r"^[A-Za-z][A-Za-z0-9+.-]+://": "is a URL",
    r"\\": "has a backslash, which does not separate folders here",
    r"[\x00-\x1f]|^\s|\s$": "has a control character, or a space at one end",
    r"""^(["'`]).*\1$""": "is in quotes",
    r"^~[^/]*/": "begins at the home of a user who does not exist",
}


class Mistake(Exception):
    """The call cannot be done as it was asked."""


def mark(byte: re.Match[str]) -> str:
    """For a control character, or a byte that `surrogateescape` kept."""
    return f"⟦{ord(byte[0]) & 0xFF:02X}⟧"


def marked_name(path: str) -> str:
    shown = _UNSHOWABLE.sub(mark, path.removeprefix("./"))
    return f"./{shown}" if shown.startswith("~") and "/" in shown and os.path.lexists(path) else shown


def resolved(path: str) -> str:
    """`~` and a leading `$VARIABLE` mean what they do in a shell, and a name may be in either Unicode form."""
    if not path:
        raise Mistake("The path is empty.")
    first, slash, rest = path.partition("/")
    if first == "~" or (first.startswith("~") and not os.path.lexists(first)):
        path = os.path.expanduser(path)
    elif (variable := re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", first)) and not os.path.lexists(first):
        name = variable[1] or variable[2]
        path = (os.getcwd() if name == "PWD" else os.environ.get(name) or first) + slash + rest
    if path.isascii() or os.path.lexists(path):
        return path
    found = ""
    for index, part in enumerate(path.split("/")):
        found += "/" * bool(index)
        unmarked = MARK.sub(lambda byte: os.fsdecode(bytes.fromhex(byte[1])), part)
        forms = (part, unmarked, unicodedata.normalize("NFC", part), unicodedata.normalize("NFD", part))
        found += next((form for form in forms if os.path.lexists(found + form)), part)
    return found


def check_new(path: str) -> None:
    """Refuse to make a file whose name is far more likely a slip than a wish."""
    if path.endswith(("/", "/.", "/..")):
        raise Mistake(f"{marked_name(path)} names a folder. Give a file's path.")
    for pattern, problem in _MISSPELLINGS.items():
        if re.search(pattern, path, re.DOTALL):
            raise Mistake(f"The path {path!r} {problem}. Nothing was written. If you mean that name, use bash.")


def open_regular(path: str) -> BinaryIO:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):  # a pipe or a device could block for ever
        raise Mistake(f"{marked_name(path)} is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}.")
    return open(path, "rb")
