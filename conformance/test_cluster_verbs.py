"""What the verbs for a cluster do without one. The image tool is a script that writes down its calls."""

import json
import socket

import pytest
import yaml

from .instances import TEMPLATE, write_files, write_instance
from .orchestrators import Local

pytestmark = pytest.mark.local

REGISTRY = "registry.invalid/acme"
CONFIG = f"""\
    from jr2_trio import Cluster, Config

    config = Config(name="shop", cluster=Cluster(registry="{REGISTRY}"))
"""
DOCKER = """\
    #!/bin/sh
    echo "$*" >> "$0.calls"
    case "$*" in
        *inspect\\ --format*) exit 1 ;;
        *--bootstrap) echo linux/amd64 ;;
        push*refusing*) echo "denied: sign in first" >&2; exit 1 ;;
    esac
"""


@pytest.fixture
def docker(tmp_path):
    """Gives the calls that built or pushed."""
    script = write_files(tmp_path / "bin", {"docker": DOCKER}) / "docker"
    script.chmod(0o755)
    calls = script.with_suffix(".calls")
    calls.touch()
    return lambda: [call.split() for call in calls.read_text().splitlines() if call.startswith(("build ", "push "))]


@pytest.fixture
def jr2(tmp_path, docker):
    files = {"jr2_config.py": CONFIG, "workflows/echo.py": TEMPLATE / "workflows" / "echo.py"}
    return Local(write_instance(tmp_path / "instance", files), env={"PATH": str(tmp_path / "bin")})


def error(done):
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr[done.stderr.index("error: ") :]


def test_build_pushes_the_image_and_writes_manifests_that_name_it(jr2, docker):
    done = jr2.cli("build", "--out", "deploy", "-n", "staging")
    assert done.returncode == 0, done.stderr
    built = json.loads(done.stdout)
    image = built["images"]["orchestrator"]
    assert image.startswith(f"{REGISTRY}/")
    assert [(call[0], image in call) for call in docker()] == [("build", True), ("push", True)]

    objects = [body for file in built["manifests"] for body in yaml.safe_load_all((jr2.root / file).read_text())]
    [own] = [body for body in objects if (body["kind"], body["metadata"].get("namespace")) == ("Deployment", "staging")]
    assert own["spec"]["template"]["spec"]["containers"][0]["image"] == image
    assert "Secret" not in {body["kind"] for body in objects}


def test_kit_push_needs_no_instance_and_gives_the_ref_or_the_tools_own_words(jr2, docker, tmp_path):
    done = jr2.cli("kit", "push", REGISTRY, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert docker()[-1] == ["push", json.loads(done.stdout)["image"]]
    assert "denied: sign in first" in error(jr2.cli("kit", "push", f"{REGISTRY}/refusing", cwd=tmp_path))


def test_down_with_no_cluster_says_so_and_never_that_it_removed(jr2, tmp_path):
    assert "kube" in error(jr2.cli("down", "--yes"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        kubeconfig = {
            "current-context": "gone",
            "contexts": [{"name": "gone", "context": {"cluster": "gone", "user": "me"}}],
            "clusters": [{"name": "gone", "cluster": {"server": server}}],
            "users": [{"name": "me", "user": {"token": "unused"}}],
        }
        write_files(tmp_path, {"kubeconfig": json.dumps(kubeconfig)})
        done = jr2.cli("down", "--all", "--yes", env={"KUBECONFIG": str(tmp_path / "kubeconfig")})
    assert server in error(done)
    assert "removed" not in done.stderr
