"""`python -m tests.programs.install`: puts Claude Code's and Codex's adapters, and a Node for them, in `.cache/`.

No install script is run, so none of their code runs outside a Sandbox.
"""

import shutil
import subprocess
import sys

from jr2_harness.protocol.agent_programs import KNOWN_PROGRAMS, LEAST_NODE
from tests.needs import ROOT

FOLDER = ROOT / ".cache" / "programs"
BIN = FOLDER / "bin"
PACKAGES = [program.package for program in KNOWN_PROGRAMS.values()]
NODE = "nodejs=22.22.3"
_STAMP = FOLDER / "installed"


def is_installed():
    return _STAMP.exists() and _STAMP.read_text().split() == PACKAGES


def _provide_node():
    node = shutil.which("node")
    if node and int(subprocess.check_output([node, "--version"], text=True)[1:].split(".")[0]) >= LEAST_NODE:
        BIN.mkdir(parents=True)
        (BIN / "node").symlink_to(node)
    elif shutil.which("micromamba"):
        subprocess.run(["micromamba", "create", "-y", "-q", "-p", FOLDER, "-c", "conda-forge", NODE], check=True)
    else:
        sys.exit(f"The adapters need Node {LEAST_NODE} or newer. Put it on PATH, or micromamba, which can fetch it.")


def main():
    if is_installed():
        return
    print(f"Installing {' and '.join(PACKAGES)} into {FOLDER}: about 1 GB.", file=sys.stderr)
    shutil.rmtree(FOLDER, ignore_errors=True)
    _provide_node()
    npm = shutil.which("npm") or BIN / "npm"
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run([npm, "install", "--global", "--prefix", FOLDER, *quiet, *PACKAGES], check=True)
    _STAMP.write_text("\n".join(PACKAGES))


if __name__ == "__main__":
    main()
