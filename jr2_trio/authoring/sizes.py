"""A Size: how much memory, cpu and disk a Sandbox may use, and how many processes, in the quantities of Kubernetes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?|\.[0-9]+)(m|[kMGT]|[KMGT]i|)")
_FACTORS = {"": 1, "m": 0.001, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_FACTORS |= {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}
_EXAMPLE = '{"limits": {"memory": "4Gi", "cpu": 2, "disk": "50Gi", "processes": 8192}}'
_EXAMPLES = {"memory": '"512Mi" or "4Gi"', "cpu": '2 or "500m"', "disk": '"50Gi"', "processes": "8192"}


class Limits(TypedDict, total=False):
    memory: str | int
    cpu: str | float
    disk: str | int
    processes: int


class Resources(TypedDict):
    """A Size as users write it: `{"limits": {"memory": "4Gi", "cpu": 2}}`."""

    limits: Limits


@dataclass(frozen=True, slots=True)
class StatedSize:
    """The fields that were stated: memory and disk in bytes, cpus, and processes with their threads."""

    memory: int | None = None
    cpu: float | None = None
    disk: int | None = None
    processes: int | None = None

    def __bool__(self) -> bool:
        """Whether it states memory or cpu, which are chosen together."""
        return self.memory is not None or self.cpu is not None

    def over(self, other: "StatedSize") -> "StatedSize":
        """This Size, with its gaps filled from `other`."""
        return StatedSize(
            self.memory or other.memory,
            self.cpu or other.cpu,
            self.disk or other.disk,
            self.processes or other.processes,
        )


def stated_size(resources: object) -> StatedSize:
    """Raises `ValueError`, naming the key at fault."""
    if resources is None:
        return StatedSize()
    limits = _only(_only(resources, "resources", "limits").get("limits", {}), "limits", *_EXAMPLES)
    given = {key: _quantity(key, value) for key, value in limits.items()}
    whole = {key: max(1, round(value)) for key, value in given.items()}
    return StatedSize(whole.get("memory"), given.get("cpu"), whole.get("disk"), whole.get("processes"))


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
        raise ValueError(f"limits.{key} is {given!r}. Give a positive quantity such as {_EXAMPLES[key]}.")
    return float(match[1]) * _FACTORS[match[2]]
