"""What a load check reports."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Finding:
    problem: str
    origin: str
    """The author's `file:line`. A JSON Chart has none."""
    refuses: bool = False
    details: tuple[str, ...] = ()
    """Lines to show below it."""


def refuse(problem: str, origin: str, details: tuple[str, ...] = ()) -> Finding:
    return Finding(problem, origin, refuses=True, details=details)


def warn(problem: str, origin: str) -> Finding:
    return Finding(problem, origin)
