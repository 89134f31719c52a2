"""How a url or a header names a secret without holding it. Only the Effector fills these in."""

import re
from collections.abc import Callable

NAME = r"(?!\.)[A-Za-z0-9._-]{1,253}"
_PLACEHOLDER = re.compile(rf"<secret:({NAME})>")


def placeholder(name: str) -> str:
    return f"<secret:{name}>"


def names_in(*texts: str) -> tuple[str, ...]:
    """The secrets that these texts name, each once, in order."""
    return tuple(dict.fromkeys(name for text in texts for name in _PLACEHOLDER.findall(text)))


def filled(text: str, value_of: Callable[[str], str]) -> str:
    return _PLACEHOLDER.sub(lambda match: value_of(match[1]), text)
