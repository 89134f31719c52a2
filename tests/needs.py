"""Skipping a test for want of a tool or of outside data. With JR2_NO_SKIPS set, as in CI, it fails instead."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = {path.stem: path for path in sorted(ROOT.glob("examples/basics/workflows/*.py"))}


def missing(reason):
    (pytest.fail if os.environ.get("JR2_NO_SKIPS") else pytest.skip)(reason)


def need_tool(name):
    return shutil.which(name) or missing(f"needs {name} on PATH")


def need_shared(relative):
    path = ROOT.parent / "shared" / relative
    return path if path.exists() else missing(f"needs ../shared/{relative}")
