"""What `jr2 up` leaves on the cluster, and what it leaves alone."""

import base64
import json
import os
import signal

import httpx
import pytest
import yaml

from conformance.instances import write_files
from jr2_trio.cluster import names
from jr2_trio.cluster.kube import kinds

from .conftest import SECRETS

WRITTEN = (kinds.SECRET, kinds.CONFIG_MAP, kinds.SERVICE, kinds.ROLE, kinds.NETWORK_POLICY)


def fingerprint(jr2):
    """Changes if any object is written, or any pod replaced."""
    versions = {
        (kind.name, body["metadata"]["name"]): body["metadata"]["resourceVersion"]
        for kind in WRITTEN
        for body in jr2.admin.items(kind, "live")
    }
    pods = [pod for space in ("live", names.SYSTEM_NAMESPACE) for pod in jr2.admin.items(kinds.POD, space)]
    return versions, {pod["metadata"]["uid"] for pod in pods if "preflight" not in pod["metadata"]["name"]}


def test_the_first_up_checks_the_model_from_a_pod_and_ends_with_the_deploy_key(jr2, world):
    assert "anthropic/claude-sonnet-5-5 calls tools" in jr2.first_up
    assert [request.headers["x-api-key"] for request in world.model.requests] == [world.model.key]
    *_, converged, advice, key = jr2.first_up.splitlines()
    assert (converged, advice.startswith("Add this deploy key to ssh://")) == ("converged", True)
    assert key == base64.b64decode(jr2.admin.get(kinds.SECRET, "live", "jr2-git-ssh")["data"]["identity.pub"]).decode()
    assert jr2.admin.get(kinds.CONFIG_MAP, "live", "note")["data"] == {"from": "the user"}
    assert not [value for value in (*SECRETS.values(), world.model.key, world.git.token) if value in jr2.first_up]


def test_a_second_up_changes_nothing(jr2):
    before = fingerprint(jr2)
    said = jr2.up()
    assert fingerprint(jr2) == before
    assert "is already current" in said
    assert not [line for line in said.splitlines() if line.startswith(("created", "changed", "building", "pushing"))]


def test_a_wrong_model_key_stops_up_before_the_instance_is_touched(jr2):
    before = fingerprint(jr2)
    done = jr2.slow_cli("up", env={"ANTHROPIC_API_KEY": "a-mistyped-key"})
    assert (done.returncode, "HTTP 401" in done.stderr, "a-mistyped-key" in done.stderr) == (1, True, False), (
        done.stderr
    )
    versions, pods = fingerprint(jr2)
    assert ({key: versions[key] for key in before[0]}, pods) == before


def test_the_instances_dependency_and_secrets_reach_the_orchestrator_and_the_effector(jr2, world):
    done = jr2.cli("run", "notify")
    assert json.loads(done.stdout)["output"] == {"text": f"hello {len(SECRETS['SALT'])}"}, done.stderr
    assert "namespace live" in done.stderr
    assert ("/notes", f"Bearer {SECRETS['DEPLOY_TOKEN']}") in world.api.calls


@pytest.mark.parametrize(
    ("account", "verb", "resource", "name", "allowed"),
    [
        (names.ORCHESTRATOR, "create", "secrets", "", True),
        (names.ORCHESTRATOR, "get", "secrets", names.held_secret(()), False),
        (names.ORCHESTRATOR, "patch", "secrets", names.held_secret(()), False),
        (names.ORCHESTRATOR, "get", "pods", "", False),
        (names.CACHE_AGENT, "get", "secrets", "jr2-git-ssh", True),
        (names.CACHE_AGENT, "get", "secrets", names.INSTANCE_SECRET, False),
    ],
)
def test_each_account_may_do_only_its_own_work(jr2, account, verb, resource, name, allowed):
    action = {"namespace": "live", "verb": verb, "resource": resource, "name": name}
    review = {"spec": {"user": f"system:serviceaccount:live:{account}", "resourceAttributes": action}}
    answer = jr2.admin.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
    assert answer["status"]["allowed"] is allowed


def test_version_shows_what_is_deployed(jr2):
    report = json.loads(jr2.cli("version", "--json").stdout)
    assert (report["skew"]["verdict"], report["operator"]["version"]) == ("same", report["cli"]["version"])
    assert report["image orchestrator"]["ref"].endswith(report["orchestrator"]["hash"])


def test_a_backup_comes_from_the_orchestrators_pod_with_its_code(jr2, tmp_path):
    done = jr2.cli("backup", str(tmp_path / "copy"), "-n", "live")
    assert (tmp_path / "copy" / "store.db").is_file(), done.stderr
    assert list((tmp_path / "copy").glob("assemblies/*/workflows/notify.py"))
    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0


def test_the_console_is_forwarded_until_it_is_interrupted(jr2):
    with jr2.spawn_cli("console", "--no-browser") as console:
        page = httpx.get(console.stdout.readline().strip(), trust_env=False, headers={"accept": "text/html"})
        console.send_signal(signal.SIGINT)
        console.communicate()
    assert (page.status_code, "<html" in page.text, console.returncode) == (200, True, 130)


def test_build_writes_what_up_applied_and_no_secret(jr2, world, tmp_path):
    done = jr2.slow_cli("build", "--no-push", "--out", str(tmp_path))
    assert done.returncode == 0, done.stderr
    text = "---\n".join(file.read_text() for file in sorted(tmp_path.iterdir()))
    assert not [value for value in (*SECRETS.values(), world.model.key, world.git.token, jr2.token) if value in text]

    objects = list(yaml.safe_load_all(text))
    assert {"note", names.CACHE_AGENT, "sandboxes.core.jr2.dev"} <= {body["metadata"]["name"] for body in objects}
    for body in objects:
        path = kinds.known_kind(body).path(body["metadata"].get("namespace"), body["metadata"]["name"])
        # Without force, apply refuses to give any field another value than `jr2 up` did.
        query = {"fieldManager": "gitops", "dryRun": "All", "fieldValidation": "Strict"}
        jr2.admin.call("PATCH", path, body, query=query, content_type="application/apply-patch+yaml")


def test_another_instance_gets_no_namespace_unasked_and_is_told_why_its_pod_does_not_start(jr2, tmp_path):
    image = f"{os.environ.get('JR2_TEST_REGISTRY', 'localhost')}/absent:1"
    config = f"""\
        from jr2_trio import Cluster, Config

        config = Config(name="other", cluster=Cluster(kit_image={image!r}, manage_operator=False))
    """
    other = write_files(tmp_path, {"jr2_config.py": config})
    assert 'belongs to the Instance "live"' in jr2.cli("up", "-n", "live", cwd=other).stderr
    assert 'belongs to the Instance "live"' in jr2.cli("down", "--yes", "-n", "live", cwd=other).stderr
    assert jr2.cli("up", cwd=other, stdin="n\n").returncode == 1
    assert jr2.admin.get(kinds.NAMESPACE, None, "other") is None
    assert "not deployed here" in jr2.cli("runs", "-n", "other").stderr

    try:
        failed = jr2.cli("up", "--yes", "--timeout", "15", cwd=other)
        assert failed.returncode == 1
        assert "Deployment jr2-orchestrator is not ready after 15 s" in failed.stderr
        assert f"hint: the nodes cannot pull {image}" in failed.stderr
        assert "also serves the Instances in live" in jr2.cli("down", "--all", "--yes", cwd=other).stderr
    finally:
        jr2.admin.delete(kinds.NAMESPACE, None, "other")
