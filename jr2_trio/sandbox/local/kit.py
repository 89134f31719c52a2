"""jr2's own interpreter and libraries, as a Sandbox sees them: a virtual environment at /opt/jr2.

Only the interpreter, the folders of installed packages and `jr2_harness` are let in. A project that is
installed in editable mode stays out, and so does the `.env` beside it.
"""

import hashlib
import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import jr2_harness
from jr2_harness.protocol.disk import replace_file, sync

from .bubblewrap import HOME, KIT, OWN_FOLDERS, USER_ID, Mounts, system_call_filter

PYTHON = f"{KIT}/bin/python"
FILTER = "seccomp.bpf"
"""In the folder that is mounted at `KIT`."""
_VERSIONED = f"python{sys.version_info.major}.{sys.version_info.minor}"
_SLOW_TO_COMPILE = ("jr2_harness.harness.program", "jr2_harness.harness.tools.mcp_servers", "genai_prices.data")
_ETC = {
    "passwd": f"jr2:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": f"jr2:x:{USER_ID}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


def kit_mounts(state: Path) -> Mounts:
    interpreter, mounts = _interpreter()
    packages = {f"{KIT}/packages/{index}": folder for index, folder in enumerate(_package_folders())}
    files = {f"etc/{name}": text for name, text in _ETC.items()} | {
        "pyvenv.cfg": f"home = {interpreter.parent}\ninclude-system-site-packages = false\n",
        f"lib/{_VERSIONED}/site-packages/jr2.pth": "".join(f"{path}\n" for path in (f"{KIT}/own", *packages)),
    }
    mounts |= packages | {f"{KIT}/own/jr2_harness": Path(jr2_harness.__file__).parent}
    # Named by its content, so that a Sandbox of an older release keeps its own.
    digest = hashlib.sha256(repr((interpreter, files, list(mounts), system_call_filter())).encode()).hexdigest()[:12]
    folder = state / "kit" / digest
    if not folder.exists():
        _write(folder, interpreter, files, mounts)
    return {KIT: folder, **mounts, **{f"/etc/{name}": folder / "etc" / name for name in _ETC}}


def compile_libraries(env: Mapping[str, str]) -> None:
    """Have the Harness's libraries compiled, if the installer left that for their first import.

    A Sandbox cannot save what it compiles, so each Harness would otherwise spend seconds on them at every
    start.
    """
    specs = [spec for name in ("mcp", "genai_prices") if (spec := find_spec(name)) and spec.cached and spec.origin]
    if any(not os.path.exists(str(spec.cached)) and os.access(str(spec.origin), os.W_OK) for spec in specs):
        argv = [sys.executable, "-P", "-c", f"import {', '.join(_SLOW_TO_COMPILE)}"]
        subprocess.run(argv, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _interpreter() -> tuple[Path, dict[str, Path]]:
    """Its path in a Sandbox, and its mounts. It keeps its path if it can: its libraries may record it."""
    executable, prefix = Path(sys.executable).resolve(), Path(sys.base_prefix).resolve()
    if prefix.is_relative_to("/usr"):
        return executable, {}
    collides = any(prefix.is_relative_to(own) for own in (*OWN_FOLDERS, "/tmp"))
    inside = Path(KIT, "python") if collides else prefix
    interpreter = inside / "bin" / _VERSIONED
    parts = {str(inside / part): prefix / part for part in ("lib", "lib64", "include") if (prefix / part).is_dir()}
    return interpreter, {**parts, str(interpreter): executable}


def _package_folders() -> list[Path]:
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    named = ("site-packages", "dist-packages")
    found = (Path(path) for path in sys.path if path in installed or os.path.basename(path) in named)
    return list(dict.fromkeys(folder.resolve() for folder in found if folder.is_dir()))


def _write(folder: Path, interpreter: Path, files: dict[str, str], mounts: Mounts) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    for name, text in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(draft / name, text)
    (draft / FILTER).write_bytes(system_call_filter())
    sync(draft / FILTER)
    for inside, outside in mounts.items():
        if Path(inside).is_relative_to(KIT):
            point = draft / Path(inside).relative_to(KIT)
            point.parent.mkdir(parents=True, exist_ok=True)
            point.mkdir() if outside.is_dir() else point.touch()
    (draft / "bin").mkdir()
    for name in ("python", "python3"):
        (draft / "bin" / name).symlink_to(interpreter)
    (draft / "lib64").symlink_to("lib")
    try:
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft)  # Another process wrote the same one first.
