"""The folders that ship with jr2, beside its code."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent.parent


def bundled(name: Literal["docs", "instance_template"]) -> Path:
    """A wheel has them inside the package; a checkout, at its root."""
    in_wheel = _PACKAGE / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name


if __name__ == "__main__":
    print(bundled("docs"))
