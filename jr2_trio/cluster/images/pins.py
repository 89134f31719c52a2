"""The Python packages that an image needs, at the versions that are installed here."""

import tomllib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jr2_trio.wire.errors import LoadError

KIT = "jr2-trio"

_NEVER_IN_A_POD = ("mypy",)
"""Large, and used only to check types. No pod needs the extra `cluster` either: that reads a kubeconfig."""


def kit_requirements() -> list[Requirement]:
    return [each for each in _requires(KIT, ()) if canonicalize_name(each.name) not in _NEVER_IN_A_POD]


def instance_requirements(root: Path) -> list[Requirement]:
    """What the Instance's pyproject.toml depends on, besides the Kit."""
    file = root / "pyproject.toml"
    if not file.is_file():
        return []
    try:
        listed = tomllib.loads(file.read_text("utf-8-sig")).get("project", {}).get("dependencies", [])
        requirements = [Requirement(line) for line in listed]
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, InvalidRequirement, TypeError) as error:
        raise LoadError(f"{file} cannot be read: {error}") from None
    return [each for each in requirements if canonicalize_name(each.name) != KIT]


def installed_versions(requirements: Iterable[Requirement]) -> list[str]:
    """A pip constraint for each of these that is installed here, and for all that they need in turn."""
    versions: dict[str, str] = {}
    seen = set()
    pending = list(requirements)
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name == KIT or (name, *sorted(requirement.extras)) in seen:
            continue
        seen.add((name, *sorted(requirement.extras)))
        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
        if not requirement.url:
            versions[name] = version
        pending += _requires(name, requirement.extras)
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _requires(distribution: str, extras: Iterable[str]) -> list[Requirement]:
    settings = [{"extra": extra, "sys_platform": "linux", "platform_system": "Linux"} for extra in ("", *extras)]
    listed = map(Requirement, metadata.requires(distribution) or ())
    return [each for each in listed if not each.marker or any(map(each.marker.evaluate, settings))]
