"""One Instance on the cluster for all these tests, and the servers that it calls."""

import contextlib
import io
import os
import shutil
import ssl
import threading
import uuid
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from conformance.instances import write_files, write_origin
from conformance.orchestrators import HOST, eventually
from jr2_trio.cluster.images.recipes import DEFAULT_BASE
from jr2_trio.cluster.kube import kinds
from jr2_trio.testing.model import Reply, ScriptedModel
from tests.cluster.deployment import Deployment, cluster_section
from tests.git_servers import https_git, ssh_git
from tests.needs import EXAMPLES

collect_ignore = ["instance"]

SECRETS = {"API_TOKEN": "canary-held-token", "DEPLOY_TOKEN": "canary-deploy-token", "SALT": "canary-salt"}
DEPENDENCY = {"tiny_dependency.py": "GREETING = 'hello'\n"}
PROJECT = {
    ".gitignore": "__pycache__/\n",
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": """\
        import unittest

        from calc import add


        class Add(unittest.TestCase):
            def test_add(self):
                self.assertEqual(add(2, 3), 5)
    """,
}
FIX = "sed -i 's/a - b/a + b/' calc.py && git commit -qam 'Add, do not subtract'"
WHEEL = "tiny_dependency-1-py3-none-any.whl"


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.cluster)


def wheel():
    about = "tiny_dependency-1.dist-info"
    files = DEPENDENCY | {
        f"{about}/METADATA": "Metadata-Version: 2.1\nName: tiny_dependency\nVersion: 1\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/RECORD": "",
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


@contextlib.contextmanager
def web_server(authority=None):
    """Answers everything with the wheel, and notes each request's path and credential."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.calls.append((self.path, self.headers.get("authorization")))
            self.send_response(200)
            self.send_header("content-length", len(body := wheel()))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        if authority:
            authority.issue_cert(HOST).configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        host = f"{HOST}:{server.server_port}"
        served = SimpleNamespace(host=host, url=f"{'https' if authority else 'http'}://{host}", calls=[])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield served
        server.shutdown()


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    repos, authority = tmp_path_factory.mktemp("repos"), trustme.CA()
    write_origin(repos / "bound.git", {"README": "over ssh\n"})
    with (
        ScriptedModel(host=HOST) as model,
        https_git(repos, HOST) as git,
        ssh_git(repos, HOST) as ssh,
        web_server(authority) as api,
        web_server() as wheels,
        web_server() as elsewhere,
    ):
        roots = git.ca_bundle.read_text() + authority.cert_pem.bytes().decode()
        yield SimpleNamespace(
            repos=repos, model=model, git=git, ssh=ssh, api=api, wheels=wheels, elsewhere=elsewhere, roots=roots
        )


def instance_files(world):
    base = os.environ.get("JR2_TEST_BASE_IMAGE", DEFAULT_BASE)
    return {
        "jr2_config.py": f"""\
            from jr2_trio import Cluster, Config, Git, GitCredential, Sandbox, Secret

            config = Config(
                name="live",
                git=Git(credentials=[GitCredential(match={world.git.match!r}, token="GIT_TOKEN")]),
                secrets=[
                    Secret(name="API_TOKEN", hosts=[{world.api.host!r}]),
                    Secret(name="DEPLOY_TOKEN"),
                    Secret(name="SALT"),
                ],
                ca_bundle="roots.pem",
                egress=[{world.wheels.host!r}, {world.elsewhere.host!r}],
                sandbox=Sandbox(rest_after="1h", resources={{"limits": {{"memory": "1Gi", "cpu": 1}}}}),
                cluster={cluster_section(variables=["SSH_REPO", "API_URL", "INDEX_HOST"])},
            )
        """,
        "pyproject.toml": f"""\
            [project]
            name = "live"
            version = "0"
            dependencies = ["jr2-trio", "tiny_dependency @ {world.wheels.url}/{WHEEL}"]
        """,
        "roots.pem": world.roots,
        "workflows/fix.py": EXAMPLES["fix"],
        "manifests/note.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}, data: {from: the user}}",
        # The base has git, and this takes away its Python, the libraries that Python links, and nft.
        "images/bare/Dockerfile": f"""\
            FROM {base}
            RUN command -v git || (apt-get update && apt-get install --yes git)
            RUN rm -rf /usr/bin/python* /usr/lib/python* /usr/local/bin/python* /usr/local/lib/*python* \\
                /usr/lib/*/libpython* /usr/lib/*/libsqlite3* /usr/lib/*/libssl.so* /usr/sbin/nft
        """,
        "images/homely/Dockerfile": f"""\
            FROM {base}
            RUN command -v git || (apt-get update && apt-get install --yes git)
            RUN useradd --create-home --uid 1234 own
            USER 1234
        """,
        "images/visitor/Dockerfile": f'FROM {base}\nCMD ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]\n',
    }


@pytest.fixture(scope="session")
def jr2(world, tmp_path_factory):
    root = tmp_path_factory.mktemp("live") / "instance"
    shutil.copytree(Path(__file__).with_name("instance"), root, ignore=shutil.ignore_patterns("__pycache__"))
    write_files(root, instance_files(world))
    installed = write_files(tmp_path_factory.mktemp("installed"), DEPENDENCY)
    env = {
        **world.model.env,
        **SECRETS,
        "GIT_TOKEN": world.git.token,
        "SSH_REPO": f"{world.ssh.url}/bound.git",
        "API_URL": world.api.url,
        "INDEX_HOST": world.wheels.host,
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(installed)])),
    }
    world.model.add(Reply.call("ready"))
    with contextlib.closing(Deployment(root, "live", env=env)) as deployment:
        deployment.start()
        yield deployment


@pytest.fixture
def make_origin(world):
    def make(files):
        path = write_origin(world.repos / f"{uuid.uuid4().hex[:8]}.git", files)
        return path, f"{world.git.url}/{path.name}"

    return make


class Bench:
    """A run of a Workflow that is made from `_bench.py`."""

    def __init__(self, jr2, workflow, input=None):
        self.jr2, self.run = jr2, jr2.start_run(workflow, input)

    def sh(self, script, event="run"):
        """`<exit code>: <output>`."""
        return self.start(script, event)()

    def start(self, script, event="run"):
        """Gives a function that waits for what `sh` would give."""
        gate = self.jr2.wait_gate(self.run)
        count = len(gate["meta"]["said"])
        assert self.jr2.send(self.run, gate["gate"], event, script=script).status_code == 200

        def said():
            done = self.jr2.wait(self.run, lambda run: run["gates"] and len(run["gates"][0]["meta"]["said"]) > count)
            return done["gates"][0]["meta"]["said"][-1]

        return said

    def sandboxes(self):
        return self.jr2.admin.items(kinds.SANDBOX, "live", labelSelector=f"jr2.dev/run={self.run}")

    @property
    def name(self):
        return eventually(self.sandboxes, "a Sandbox")[0]["metadata"]["name"]

    def close(self):
        self.jr2.cancel(self.run)
        eventually(lambda: not self.sandboxes(), "the Sandbox to go")


@pytest.fixture(scope="session")
def start_bench(jr2):
    return lambda workflow, input=None: contextlib.closing(Bench(jr2, workflow, input))
