"""The Orchestrator under test. README.md says how to point the suite at another."""

import contextlib
import uuid

import pytest

from jr2_trio.testing.model import ScriptedModel
from tests.needs import EXAMPLES

from .instances import MODEL_KEY, write_files, write_instance, write_origin, write_shared_instance
from .orchestrators import HOST, Local, back_end

TEAM = (
    'open_routes=True, callers=[Caller(name="ci", start=["advise"]), '
    'Caller(name="lead", read="all", answer="all", cancel="all")]'
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("local") and not back_end().is_local:
        pytest.skip("needs a `jr2 serve` of its own")
    if item.get_closest_marker("kills") and not back_end().can_kill:
        pytest.skip("needs to kill the Orchestrator")


@pytest.fixture(scope="session")
def model():
    """The shared Orchestrator's `anthropic` provider. A test adds the lines that it needs."""
    with ScriptedModel(key=MODEL_KEY, host=HOST) as scripted:
        yield scripted


@pytest.fixture(scope="session")
def repos(tmp_path_factory):
    """The folder of every repository that the shared Orchestrator may clone and push to."""
    return tmp_path_factory.mktemp("repos")


@pytest.fixture(scope="session")
def jr2(tmp_path_factory, model, repos):
    """One Orchestrator for all tests, on the Instance in `instance/`. Leave it running and unchanged."""
    root = tmp_path_factory.mktemp("shared") / "instance"
    write_shared_instance(root, model_url=model.url, repos_url=back_end().repo_url(repos), more=TEAM)
    write_files(root / "workflows", {f"{name}.py": EXAMPLES[name] for name in ("fix", "triage")})
    with contextlib.closing(back_end()(root, env={"ANTHROPIC_API_KEY": MODEL_KEY})) as orchestrator:
        orchestrator.start()
        yield orchestrator


@pytest.fixture
def make_origin(repos):
    """Makes a bare repository of some files, and gives its path and the URL that a run should use."""

    def make(files):
        path = write_origin(repos / f"{uuid.uuid4().hex[:8]}.git", files)
        return path, back_end().repo_url(path)

    return make


@pytest.fixture
def serve(tmp_path):
    """Starts a `jr2 serve` of the test's own, on an Instance of the given files. Mark the test `local`."""
    with contextlib.ExitStack() as started:

        def start(files, **options):
            root = write_instance(tmp_path / f"instance-{uuid.uuid4().hex[:6]}", files)
            orchestrator = started.enter_context(contextlib.closing(Local(root, **options)))
            orchestrator.start()
            return orchestrator

        yield start
