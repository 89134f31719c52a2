"""What a webhook's sender is told."""

from typing import Literal

from .base import Maybe, Wire


class Delivered(Wire):
    """The runs that a delivery started, and those whose Gates it answered. A `repeated` one did nothing more.

    `kept` counts its events that no Gate took, and that now wait for one.
    """

    started: list[str]
    answered: list[str]
    kept: Maybe[int] = None
    repeated: Maybe[Literal[True]] = None
