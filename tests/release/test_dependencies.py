"""What jr2 imports is declared and bounded, and the few private names that it leans on are still there."""

import ast
import subprocess
import sys
import tomllib
from importlib import metadata

from hypercorn.trio.tcp_server import TCPServer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jr2_trio.cli.main import main
from tests.needs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [line for extra, lines in PROJECT["optional-dependencies"].items() if extra != "dev" for line in lines]
DECLARED = [Requirement(line) for line in (*PROJECT["dependencies"], *EXTRAS)]


def imported_packages():
    for file in (*ROOT.glob("jr2_trio/**/*.py"), *ROOT.glob("harness/**/*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_each_package_that_is_imported_is_declared():
    declared = {canonicalize_name(each.name) for each in DECLARED} | {"pytest"}  # Only pytest loads the plugin.
    homes = metadata.packages_distributions()
    outside = set(imported_packages()) - sys.stdlib_module_names - {"jr2_trio", "jr2_harness"}
    assert {name for name in outside if not declared & {*map(canonicalize_name, homes[name])}} == set()


def test_each_dependency_has_a_lower_bound():
    assert [each.name for each in DECLARED if not any(bound.operator == ">=" for bound in each.specifier)] == []


def test_a_cluster_verb_names_the_extra_that_it_lacks(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setitem(sys.modules, "kubernetes.config", None)
    assert main(["ls", "--namespace", "app"]) == 1
    assert "pip install '.[cluster]'" in capsys.readouterr().err


def test_hypercorn_has_the_private_names_that_the_server_builds_on():
    connection = TCPServer(None, None, None, None, None)
    assert all(hasattr(connection, name) for name in ("_idle_timeout", "send_lock"))
    assert "_task_group" in TCPServer.run.__code__.co_names


def test_the_command_keeps_httpx_from_importing_its_own_command_line():
    program = "import sys; from jr2_trio.cli.main import main; main([]); import httpx; sys.exit('click' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
