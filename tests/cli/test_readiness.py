"""`jr2 check` says what this machine lacks, and for which Workflows."""

import os
import shutil

import pytest

from jr2_harness.protocol import landlock
from jr2_trio.assembly.check import check_package
from jr2_trio.assembly.package import Package
from jr2_trio.cli.main import main
from jr2_trio.cli.readiness import machine_warnings
from tests.needs import need_tool


@pytest.fixture
def warnings(tmp_path, monkeypatch):
    """Those of a new Instance, with both of its keys set."""
    need_tool("bwrap")
    assert main(["init", str(tmp_path / "bots")]) == 0
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key-of-this-test")
    monkeypatch.setenv("GITHUB_TOKEN", "a-token-of-this-test")
    package = Package(tmp_path / "bots", "readiness")
    checked = check_package(package)
    yield lambda: list(machine_warnings(checked, package.root))
    package.close()


def test_a_machine_that_has_everything_gets_no_warning(warnings):
    assert warnings() == []


def test_each_missing_key_is_named_once_with_the_workflows_that_need_it(warnings, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "")
    monkeypatch.delenv("GITHUB_TOKEN")
    key, token = warnings()
    assert key.startswith("pull-request, task cannot run on this machine: ANTHROPIC_API_KEY, the key for anthropic,")
    assert token.startswith("pull-request cannot run on this machine: Secret GITHUB_TOKEN")


def test_a_missing_bubblewrap_comes_with_the_line_that_installs_it(warnings, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    [warning] = warnings()
    assert warning.startswith("pull-request, task cannot")
    assert "apt install bubblewrap" in warning


def test_a_bubblewrap_that_cannot_make_a_sandbox_is_found_by_a_trial(warnings, monkeypatch, tmp_path):
    (tmp_path / "bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    [warning] = warnings()
    assert "bubblewrap cannot make a Sandbox" in warning


def test_an_old_kernel_is_named(warnings, monkeypatch):
    monkeypatch.setattr(landlock, "abi", lambda: 1)
    [warning] = warnings()
    assert "Linux 5.19 or newer" in warning
