"""Run once while the Kit image is built, to lay out /opt/jr2: a Python that needs nothing of its host but sh.

It has its own loader and libraries, so the Sandbox Image's glibc may be older and its Python absent. The tree is
made of links, so it adds nothing to the image; a pod's init container copies it, following them.
"""

import compileall
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

RUNTIME = Path("/opt/jr2")
SOURCE = Path("/opt/kit/src")

_UNUSED = re.compile(
    r"test|idlelib|tkinter|turtledemo|ensurepip|lib2to3|pydoc_data|config-.*|site-packages|sitecustomize\.py"
    r"|pip|pip-.*|setuptools.*|pkg_resources|_distutils_hack|.*\.pth"
)

# The loader is called by name, and not through LD_LIBRARY_PATH, so that no program which this one starts is
# given our libraries. -I keeps out the image's PYTHON* variables and the working folder.
_PYTHON = """#!/bin/sh
exec /opt/jr2/lib/{loader} --library-path /opt/jr2/lib --argv0 /opt/jr2/bin/jr2-python /opt/jr2/lib/python -I "$@"
"""
_UPLOAD_PACK = """#!/bin/sh
exec /opt/jr2/bin/jr2-python -m jr2_harness.upload_pack "$@"
"""


def main() -> None:
    library, packages = Path(os.__file__).parent, Path(sysconfig.get_path("purelib"))
    (packages / "jr2.pth").write_text(f"{SOURCE}\n")
    compileall.compile_dir(library, rx=re.compile("/(test|lib2to3|site-packages)/"), quiet=1)

    own_library = RUNTIME / "lib" / library.name
    _link_entries(library, own_library)
    _link_entries(packages, RUNTIME / "packages")
    (RUNTIME / "packages" / "jr2_harness").symlink_to(SOURCE / "jr2_harness")
    (own_library / "sitecustomize.py").write_text(f"import sys\nsys.path.append('{RUNTIME}/packages')\n")

    interpreter = Path(sys.executable).resolve()
    (RUNTIME / "lib" / "python").symlink_to(interpreter)
    needed = _libraries([interpreter, *library.glob("lib-dynload/*.so"), *packages.rglob("*.so")])
    for path in needed:
        if not path.is_relative_to(packages):
            (RUNTIME / "lib" / path.name).symlink_to(path)
    [loader] = (path.name for path in needed if path.name.startswith("ld-"))

    (RUNTIME / "bin").mkdir()
    for name, script in {
        "jr2-python": _PYTHON.format(loader=loader),
        "jr2-upload-pack": _UPLOAD_PACK,
    }.items():
        (RUNTIME / "bin" / name).write_text(script)
        (RUNTIME / "bin" / name).chmod(0o755)
    subprocess.run([RUNTIME / "bin" / "jr2-python", "-c", "import pydantic, sqlite3, ssl, trio"], check=True)


def _link_entries(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    for entry in source.iterdir():
        if entry.exists() and not _UNUSED.fullmatch(entry.name):
            (folder / entry.name).symlink_to(entry)


def _libraries(programs: list[Path]) -> list[Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return list({Path(path).name: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}.values())


if __name__ == "__main__":
    main()
