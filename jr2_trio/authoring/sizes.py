"""A Size: how much memory and cpu a Sandbox may use, in the quantities of Kubernetes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?|\.[0-9]+)(m|[kMGT]|[KMGT]i|)")
_FACTORS = {"": 1, "m": 0.001, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_FACTORS |= {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}
_EXAMPLE = '{"limits": {"memory": "4Gi", "cpu": 2}}'


class Limits(TypedDict, total=False):
    memory: str | int
    cpu: str | float


class Resources(TypedDict):
    """A Size as users write it: `{"limits": {"memory": "4Gi", "cpu": 2}}`."""

    limits: Limits


@dataclass(frozen=True, slots=True)
class StatedSize:
    """The fields that were stated: memory in bytes, and cpus."""

    memory: int | None = None
    cpu: float | None = None

    def __bool__(self) -> bool:
        return self.memory is not None or self.cpu is not None

    def over(self, other: "StatedSize") -> "StatedSize":
        """This Size, with its gaps filled from `other`."""
        return StatedSize(self.memory or other.memory, self.cpu or other.cpu)


def stated_size(resources: object) -> StatedSize:
    """Raises `ValueError`, naming the key at fault."""
    if resources is None:
        return StatedSize()
    limits = _only(_only(resources, "resources", "limits").get("limits", {}), "limits", "memory", "cpu")
    memory, cpu = (_quantity(key, limits[key]) if key in limits else None for key in ("memory", "cpu"))
    return StatedSize(None if memory is None else max(1, round(memory)), cpu)


def _only(given: object, name: str, *keys: str) -> Mapping[str, object]:
    if not isinstance(given, Mapping):
        raise ValueError(f"{name} is {given!r}, but a Size is written {_EXAMPLE}.")
    for key in given:
        if key not in keys:
            raise ValueError(f"{name} has no key {key!r}. A Size is written {_EXAMPLE}.")
    return given


def _quantity(key: str, given: object) -> float:
    match = _QUANTITY.fullmatch(str(given))
    if match is None or not float(match[1]):
        example = '"512Mi" or "4Gi"' if key == "memory" else '2 or "500m"'
        raise ValueError(f"limits.{key} is {given!r}. Give a positive quantity such as {example}.")
    return float(match[1]) * _FACTORS[match[2]]
