"""`jr2 init`: a new Instance, from the template. It never changes a file that exists."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from jr2_trio.wire.errors import Jr2Error

from .agents_md import BEGIN, END, docs_block
from .bundled import bundled
from .terminal import UsageError, say

_NAME_IN_TEMPLATE = "my-instance"
_MUST_HOLD = {
    "AGENTS.md": (BEGIN, END),
    "CLAUDE.md": ("@AGENTS.md",),
    ".gitignore": (".env", ".jr2/"),
}
_NEXT = """
Next:{cd}
  jr2 serve        start the Orchestrator, and leave it running
  jr2 run ping     in another terminal; it needs no key

To have an Agent resolve an issue, put a model's key and GITHUB_TOKEN in .env before you serve. Then:
  jr2 run pull-request --input '{{"issue": "https://github.com/you/app/issues/1"}}'

For a repository with no forge, see workflows/task.py."""


def init(folder: Path = Path(), /, *, name: str | None = None) -> None:
    """Make a new Instance, with the Workflows ping, task and pull-request.

    A file that exists is kept as it is.

    Parameters
    ----------
    folder
        Where to make it. The folder is created if need be.
    name
        The Instance's name, in lower-case letters, digits and hyphens. It defaults to the folder's.
    """
    if name is not None and name != _label(name):
        raise UsageError(f"--name takes up to 63 lower-case letters, digits and inner hyphens, such as {_label(name)}")
    if folder.exists() and not folder.is_dir():
        raise Jr2Error(f"{folder} is a file. Name a folder, or a path that is free")
    for relative, text in _files(name or _label(folder.resolve().name)):
        say(_create(folder / relative, text) if not os.path.lexists(folder / relative) else _kept(folder / relative))
    here = folder.resolve() == Path.cwd()
    say(_NEXT.format(cd="" if here else f"\n  cd {shlex.quote(str(folder))}"))


def _label(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9-]+", "-", plain).strip("-")[:63].rstrip("-") or _NAME_IN_TEMPLATE


def _files(name: str) -> Iterator[tuple[Path, str]]:
    template = bundled("instance_template")
    for file in sorted(template.rglob("*")):
        relative = file.relative_to(template)
        if file.is_file() and not any(part.startswith((".", "__")) for part in relative.parts):
            # Under their real names, packaging tools would leave the dot files out, or obey them.
            real = relative.with_name(re.sub("^dot-", ".", file.name))
            yield real, file.read_text("utf-8").replace(_NAME_IN_TEMPLATE, name)
    yield Path("AGENTS.md"), "\n".join([BEGIN, *docs_block(), END, ""])
    yield Path("CLAUDE.md"), "@AGENTS.md\n"


def _create(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600 if path.name == ".env" else 0o666, exist_ok=False)
    path.write_text(text, "utf-8")
    return f"created {path}"


def _kept(path: Path) -> str:
    wanted = _MUST_HOLD.get(path.name, ())
    text = path.read_text("utf-8-sig", errors="replace") if wanted and path.is_file() else ""
    lines = {line.strip().strip("/") for line in text.splitlines()}
    lacking = [line for line in wanted if line.strip("/") not in lines]
    return f"kept    {path}, which exists" + (f". Add these lines to it: {'  '.join(lacking)}" if lacking else "")
