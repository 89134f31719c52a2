"""Naming a secret in a slot. A Machine holds the name, never the value."""

import re
from dataclasses import dataclass, replace

from jr2_harness.protocol.placeholders import NAME, placeholder
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import OPEN, Open

_UNBOUND = "?"
OPEN_PLACEHOLDER = placeholder(_UNBOUND)


@dataclass(frozen=True, slots=True)
class SecretRef:
    """A secret, by its name in the Config. In an f-string it stands for the value."""

    name: str | Open
    as_path: bool = False

    @property
    def path(self) -> "SecretRef":
        """For a Command's `env`: the path of a file that holds the value."""
        return replace(self, as_path=True)

    def __str__(self) -> str:
        if self.as_path:
            raise refusal("A secret's .path can go only in a Command's env. Leave .path out here.")
        return OPEN_PLACEHOLDER if self.name is OPEN else placeholder(self.name)


def secret(name: str | Open) -> SecretRef:
    """Name one of the Config's `secrets`, for a Command's `env`, an Http's url or headers, or a Dispatch."""
    return SecretRef(name if name is OPEN else secret_name(name))


def secret_name(given: object) -> str:
    """The name in a `secret(...)` or in plain text, checked."""
    name = given.name if isinstance(given, SecretRef) else given
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        # What was given is left out: it may be the value, pasted by mistake.
        raise refusal(
            "A secret is named by 1 to 253 letters, digits, dots, _ and -, with no dot first. "
            "Give its name in the Config, not its value."
        )
    return name
