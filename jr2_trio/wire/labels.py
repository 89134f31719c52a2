"""Labels: short texts on a run, by which it is found."""

import re
from collections.abc import Iterable, Mapping

from . import limits
from .errors import BadRequest

_KEY = re.compile(r"\w[\w./-]{0,62}")


def checked_labels(labels: Mapping[str, object]) -> dict[str, str]:
    """A whole number becomes its digits. Raises `BadRequest`."""
    if not isinstance(labels, Mapping):
        raise BadRequest(f'labels are a dict, such as {{"ticket": "123"}}; got {labels!r:.100}')
    if len(labels) > limits.LABELS:
        raise BadRequest(f"a run has at most {limits.LABELS} labels")
    return {checked_key(key): _checked_value(key, value) for key, value in labels.items()}


def checked_key(key: object) -> str:
    if not isinstance(key, str) or not _KEY.fullmatch(key):
        raise BadRequest(f"a label's key is up to 63 letters, digits and inner . / -; got {key!r:.100}")
    return key


def _checked_value(key: str, value: object) -> str:
    text = str(value) if type(value) is int else value
    if not isinstance(text, str) or not 0 < len(text) <= limits.LABEL_LENGTH or not text.isprintable():
        raise BadRequest(f"the label {key} needs a value of 1 to {limits.LABEL_LENGTH} printable characters")
    return text


def read_labels(pairs: Iterable[str]) -> dict[str, str]:
    """From texts of the form `key=value`."""
    labels: dict[str, str] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if labels.setdefault(key, value) != value:
            raise BadRequest(f"the label {key!r:.100} is given twice, and a run has one value for each key")
    return checked_labels(labels)


def label_pairs(labels: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in labels.items()]
