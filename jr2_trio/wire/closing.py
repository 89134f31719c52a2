"""The words with which a commit message or a pull request orders a forge to close or reopen an issue."""

import re

_CLOSING = re.compile(
    r"\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|reopen(?:s|ed)?)\b:?)"
    r"(\s*(?:(?:[\w.-]{1,100}/[\w.-]{1,100})?[#!]|GH-|https?://\S{1,300}?/(?:issues|pulls?)/)\d{1,10})",
    re.IGNORECASE,
)


def closing_words_in(text: str) -> list[str]:
    """Each such order once, as in "fixes #3"."""
    return list(dict.fromkeys(" ".join(found[0].split()) for found in _CLOSING.finditer(text)))


def closing_nothing(text: str) -> str:
    """The text with "fixes #3", which closes that issue at a merge, made "fixes issue #3", which only links to it."""
    return _CLOSING.sub(r"\1 issue\2", text)
