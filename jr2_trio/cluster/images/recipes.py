"""What goes into each image. A tag is a hash of all of it, so an unchanged image is never built again.

One Kit image serves every role: Orchestrator, operator, cache agent, Harness, Custodian and Effector. Its
dependencies are a layer below its code, so a change to the code alone builds in seconds.
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import jr2_harness
from jr2_trio.cluster import names
from jr2_trio.cluster.containers import KIT_USER
from jr2_trio.cluster.images.pins import KIT, installed_versions, kit_requirements
from jr2_trio.wire.errors import LoadError

DEFAULT_BASE = f"docker.io/library/python:3.{sys.version_info.minor}-slim-bookworm"
KIT_PYTHON = "/opt/kit/bin/python"

BUILT_REF = re.compile(r"(.*/)?jr2-(kit|(orchestrator|sandbox)-[a-z0-9-]+):[0-9a-f]{12}(-[a-z0-9]+)+")
"""Matches the ref of every image that jr2 builds."""

_PIP = f"{KIT_PYTHON} -m pip install --quiet --no-cache-dir --disable-pip-version-check"

_KIT = f"""\
USER 0
RUN command -v git && command -v ssh && (! command -v apt-get || (command -v git-lfs && command -v nft)) \\
    || (apt-get update \\
    && apt-get install --yes --no-install-recommends ca-certificates git git-lfs gnupg nftables openssh-client \\
    && rm -rf /var/lib/apt/lists)
COPY requirements.txt constraints.txt link_runtime.py /opt/kit/
RUN python3 -m venv /opt/kit \\
    && {_PIP} -r /opt/kit/requirements.txt -c /opt/kit/constraints.txt \\
    && {KIT_PYTHON} /opt/kit/link_runtime.py \\
    && (getent passwd {KIT_USER} || echo jr2:x:{KIT_USER}:{KIT_USER}::/home/jr2:/bin/sh >>/etc/passwd)
COPY src /opt/kit/src
RUN {KIT_PYTHON} -m compileall -q /opt/kit/src
USER {KIT_USER}
"""

_DEPENDENCIES = f"""\
USER 0
COPY instance /opt/kit/instance
RUN {_PIP} -r /opt/kit/instance/requirements.txt -c /opt/kit/instance/constraints.txt
USER {KIT_USER}
"""


@dataclass(frozen=True, slots=True)
class Recipe:
    name: str
    context: Path
    digest: str
    labels: dict[str, str]

    def ref(self, registry: str | None, platforms: Sequence[str]) -> str:
        architectures = sorted(platform.partition("/")[2] for platform in platforms)
        return f"{registry or 'localhost'}/{self.name}:{'-'.join([self.digest, *architectures])}"


def kit_recipe(scratch: Path, base: str | None) -> Recipe:
    """The installed jr2, on `base`."""
    context = scratch / "kit"
    _write_requirements(context, kit_requirements())
    shutil.copy(Path(__file__).with_name("link_runtime.py"), context)
    for package in (Path(__file__).parents[2], Path(jr2_harness.__file__).parent):
        ignored = shutil.ignore_patterns("__pycache__", "_bundled")
        shutil.copytree(package, context / "src" / package.name, ignore=ignored)
    version = metadata.version(KIT)
    about = context / "src" / f"jr2_trio-{version}.dist-info"
    about.mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {KIT}\nVersion: {version}\n")
    (context / "Dockerfile").write_text(f"FROM {base or DEFAULT_BASE}\n{_KIT}")
    _open_to_all(context)
    return Recipe("jr2-kit", context, folder_digest(context), {names.KIND_LABEL: "kit"})


def orchestrator_recipe(scratch: Path, kit: Recipe | str, instance: str, requirements: Sequence[Requirement]) -> Recipe:
    """The Kit, as a recipe or a ref, with an Instance's own dependencies on top."""
    context = scratch / "orchestrator"
    _write_requirements(context / "instance", requirements)
    if isinstance(kit, Recipe):
        shutil.copytree(kit.context, context, dirs_exist_ok=True)
        start = (kit.context / "Dockerfile").read_text()
    else:
        start = f"FROM {kit}\n"
    (context / "Dockerfile").write_text(start + _DEPENDENCIES)
    _open_to_all(context)
    labels = {names.KIND_LABEL: "orchestrator", names.INSTANCE_LABEL: instance}
    return Recipe(f"jr2-orchestrator-{instance}", context, folder_digest(context), labels)


def sandbox_recipe(context: Path, instance: str) -> Recipe:
    """A folder of the user's. jr2 adds no layer to it."""
    if not (context / "Dockerfile").is_file():
        raise LoadError(f"The image folder {context} has no Dockerfile. Add one, or name a registry's image.")
    name = re.sub(r"[^a-z0-9]+", "-", context.name.lower()).strip("-") or "image"
    labels = {names.KIND_LABEL: "sandbox", names.INSTANCE_LABEL: instance}
    return Recipe(f"jr2-sandbox-{instance}-{name}", context, folder_digest(context), labels)


def folder_digest(folder: Path) -> str:
    """Covers each path, content, link target and execute bit, but no time or owner."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_symlink():
            fact = b"link " + os.fsencode(os.readlink(path))
        elif path.is_file():
            with path.open("rb") as file:
                kind = b"program " if path.stat().st_mode & 0o100 else b"file "
                fact = kind + hashlib.file_digest(file, "sha256").digest()
        else:
            fact = b"folder"
        digest.update(b"%b\0%b\0" % (os.fsencode(path.relative_to(folder)), fact))
    return digest.hexdigest()[:12]


def _write_requirements(folder: Path, requirements: Sequence[Requirement]) -> None:
    folder.mkdir(parents=True)
    (folder / "requirements.txt").write_text("\n".join(sorted(map(str, requirements))))
    (folder / "constraints.txt").write_text("\n".join(installed_versions(requirements)))


def _open_to_all(context: Path) -> None:
    """COPY keeps modes, and pods do not run as the files' owner, so the user's umask must not reach them."""
    for path in context.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
