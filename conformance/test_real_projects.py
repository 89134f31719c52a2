"""`task` sets up, changes, checks and pushes a Python project and an npm one, with dependencies from a local index.

pip, npm, git and git-lfs are the real ones. The Python project has a submodule and an LFS file, which its tests read.
"""

import contextlib
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jr2_trio.testing.model import Reply, ScriptedModel
from tests.git_servers import git, https_git, make_origin
from tests.needs import need_tool
from tests.sandbox.rig import need_isolation
from tests.sandbox.test_contents import TRACKED, link, oid_of, pointer

pytestmark = [pytest.mark.long, pytest.mark.local]

CONFIG = """
from jr2_trio import Config, Git, GitCredential

config = Config(
    name="projects",
    git=Git(credentials=[GitCredential(match="{forge.match}/acme", token="GIT_TOKEN")]),
    ca_bundle="{forge.ca_bundle}",
    egress=["{index}"],
    env={{"PIP_INDEX_URL": "http://{index}/simple", "npm_config_registry": "http://{index}/npm"}},
)
"""
WORKFLOW = """
from jr2_trio.machines.task import task

repos = {{"app": "{url}"}}
machine = task(repos=repos, model="anthropic/claude-haiku-4-5", setup={setup!r}, check={check!r}, push=True)
"""
PYTHON = {
    **TRACKED,
    ".gitignore": ".venv\n__pycache__\n",
    "requirements.txt": "shout==1.0\n",
    "names.bin": pointer(b"ann\0bo"),
    "greet.py": "def greet(name):\n    return name\n",
    "test_greet.py": """import pathlib, unittest
from greet import greet

class Greet(unittest.TestCase):
    def test_greet(self):
        self.assertEqual([greet(name) for name in pathlib.Path("names.bin").read_text().split("\\0")][-1], "HI CY")
""",
}
NPM = {
    ".gitignore": "node_modules\npackage-lock.json\n",
    "package.json": json.dumps({"name": "app", "scripts": {"test": "node test.js"}, "dependencies": {"shout": "^1"}}),
    "greet.js": "module.exports = (name) => name;\n",
    "test.js": "require('assert').equal(require('./greet')('cy'), 'HI CY');\n",
}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def index(tmp_path):
    """The address of an index that has the package `shout`, for pip and for npm."""
    root = tmp_path / "index"
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=root))
    address = f"127.0.0.1:{server.server_port}"
    for folder in ("simple/shout", "npm"):
        (root / folder).mkdir(parents=True)
    with zipfile.ZipFile(root / "simple/shout/shout-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shout.py", "shout = str.upper\n")
        wheel.writestr("shout-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: shout\nVersion: 1.0\n")
        wheel.writestr("shout-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("shout-1.0.dist-info/RECORD", "")
    about = {"name": "shout", "version": "1.0.0"}
    with tarfile.open(root / "shout.tgz", "w:gz") as tarball:
        for name, text in {
            "package.json": json.dumps(about),
            "index.js": "module.exports = (s) => s.toUpperCase();",
        }.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            tarball.addfile(entry, io.BytesIO(text.encode()))
    dist = {
        "tarball": f"http://{address}/shout.tgz",
        "shasum": hashlib.sha1((root / "shout.tgz").read_bytes()).hexdigest(),
    }
    listing = {"name": "shout", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about | {"dist": dist}}}
    (root / "npm/shout").write_text(json.dumps(listing))
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
    with server:
        yield address
        server.shutdown()


@pytest.fixture
def forge(tmp_path):
    need_isolation()
    with https_git(tmp_path) as served:
        yield served


@pytest.fixture
def do_task(serve, forge, index):
    """Runs `task` to its Gate, with a coder whose first try fails the check. Gives the Orchestrator and the run."""
    with contextlib.ExitStack() as stack:

        def do(*, setup, check, tries):
            model = stack.enter_context(ScriptedModel())
            for command in tries:
                model.add(Reply.call("bash", command=command), Reply.pick("finish", summary="It greets."))
            files = {
                "jr2_config.py": CONFIG.format(forge=forge, index=index),
                "workflows/task.py": WORKFLOW.format(url=f"{forge.url}/acme/app.git", setup=setup, check=check),
            }
            jr2 = serve(files, env={**model.env, "GIT_TOKEN": forge.token})
            run = jr2.start_run("task", {"prompt": "Greet loudly.", "branch": "greet"})
            jr2.wait_gate(run)
            assert "HI CY" in model.requests[2].prompt, model.requests[2].prompt
            assert len(model.requests) == 4, jr2.status(run)
            return jr2, run

        yield do


def approve(jr2, run):
    assert jr2.send(run, jr2.wait_gate(run)["gate"], "approve").status_code == 200
    ended = jr2.wait(run, lambda status: status["status"] != "active" or status["gates"])
    assert ended["status"] == "done", ended
    return ended["output"]


def test_a_python_project_with_a_submodule_and_a_large_file(tmp_path, forge, do_task):
    need_tool("git-lfs")
    forge.lfs[oid_of(b"ann\0bo")] = b"ann\0bo"
    words = make_origin(tmp_path / "acme/words.git", {".gitignore": "__pycache__\n", "en.py": "HELLO = 'hello'\n"})
    app = make_origin(tmp_path / "acme/app.git", PYTHON)
    link(app, "words", "../words.git", git(words, "rev-parse", "main"))
    code = "from shout import shout\nfrom words.en import HELLO\ndef greet(name):\n    return shout(HELLO + ' ' + name)"
    jr2, run = do_task(
        setup=["python3 -m venv .venv", [".venv/bin/pip", "install", "-r", "requirements.txt"]],
        check=".venv/bin/python -m unittest",
        tries=[
            f"""echo "{code}" > greet.py; printf '\\0cy' >> names.bin; git commit -am Greet""",
            """echo "HELLO = 'hi'" > words/en.py; git -C words commit -am Shorter; git commit -am 'Take it'""",
        ],
    )
    shown = jr2.http.get(f"/runs/{run}/diff").json()
    assert [file["path"] for file in shown["files"]] == ["greet.py", "names.bin", "words", "words/en.py"]
    assert ("+HELLO = 'hi'\n" in shown["patch"], shown["uncommitted"]) == (True, "")
    output = approve(jr2, run)
    assert git(app, "rev-parse", "greet") == output["commit"]
    assert git(app, "rev-parse", "greet:words") == git(words, "rev-parse", "greet")
    assert git(words, "show", "greet:en.py") == "HELLO = 'hi'"
    assert [forge.lfs[oid] for oid in forge.uploads] == [b"ann\0bo\0cy"]


def test_an_npm_project(tmp_path, do_task):
    need_tool("npm")
    app = make_origin(tmp_path / "acme/app.git", NPM)
    write = """echo "module.exports = (name) => require('shout')('{} ' + name);" > greet.js; git commit -am Greet"""
    jr2, run = do_task(
        setup=["npm install --no-audit --no-fund"], check="npm test", tries=[write.format("hello"), write.format("hi")]
    )
    assert approve(jr2, run)["commit"] == git(app, "rev-parse", "greet")
    assert git(app, "diff", "--name-only", "main", "greet") == "greet.js"
