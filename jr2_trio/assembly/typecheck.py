"""Running mypy on an Instance, without writing a file in it."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from jr2_trio.wire.errors import Jr2Error

from .instance import CONFIG_FILE

_PACKAGE = "instance"
_CONFIGS = {"mypy.ini": "[mypy", ".mypy.ini": "[mypy", "pyproject.toml": "[tool.mypy", "setup.cfg": "[mypy"}
_DEFAULTS = ("--config-file=", "--check-untyped-defs", "--ignore-missing-imports")


def type_errors(root: Path, files: list[str]) -> list[str]:
    """One line for each error in the Config, in these Workflow files, and in what they import."""
    with tempfile.TemporaryDirectory() as scratch:
        # Relative imports need the Instance to be a package, whatever its folder is called.
        Path(scratch, _PACKAGE).symlink_to(root)
        command = [
            *(sys.executable, "-P", "-m", "mypy", *_settings(root), f"--cache-dir={_cache_folder()}"),
            "--no-sqlite-cache",  # which two checks at once would find locked
            *("--explicit-package-bases", "--no-error-summary", "--no-pretty", "--no-color-output"),
            # A path that the shared cache has never seen makes mypy compare contents, and not trust times.
            *(os.path.join(os.path.realpath(scratch), _PACKAGE, file) for file in (CONFIG_FILE, *files)),
        ]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    errors = re.findall(rf"^{_PACKAGE}/(.+?:\d+)(?::\d+)?: error: (.*)$", done.stdout, re.MULTILINE)
    if done.returncode and not errors:
        raise Jr2Error(f"mypy could not check the Instance: {(done.stderr or done.stdout).strip()}")
    return [f"{message.replace(f'{_PACKAGE}.', '')} ({where})" for where, message in errors]


def _settings(root: Path) -> tuple[str, ...]:
    """The Instance's own mypy settings, if it has any."""
    for name, section in _CONFIGS.items():
        if (root / name).is_file() and section.encode() in (root / name).read_bytes():
            return (f"--config-file={root / name}",)
    return _DEFAULTS


def _cache_folder() -> str:
    """Without a cache, each check would read the types of pydantic and Trio again."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jr2", "mypy")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else os.devnull
