import pytest

from conformance.conftest import serve  # noqa: F401
from conformance.instances import write_files
from tests.git_servers import git

from .gitea import open_gitea
from .github import open_github


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    with open_gitea(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture(scope="session")
def github(tmp_path_factory):
    with open_github(tmp_path_factory.mktemp("github")) as server:
        yield server


@pytest.fixture(params=["gitea", "github"])
def server(request):
    server = request.getfixturevalue(request.param)
    server.front.requests.clear()
    yield server
    breaches, server.breaches = getattr(server, "breaches", []), []
    assert not breaches, breaches[0]


class Colleague:
    """A person's own clone."""

    def __init__(self, repo, folder):
        self.repo, self.folder = repo, folder
        folder.mkdir()
        git(folder, "init", "--quiet", "--initial-branch=main")

    def git(self, verb, *arguments):
        """`fetch` and `push` go to the repository."""
        remote = [self.repo.colleagues_remote] if verb in ("fetch", "push") else []
        return git(self.folder, verb, *remote, *arguments)

    def tip(self, branch):
        self.git("fetch", branch)
        return self.git("rev-parse", "FETCH_HEAD")

    def push(self, branch, files, *, onto=None):
        """One commit, on top of the branch or of `onto`."""
        self.git("checkout", "--quiet", "--detach", self.tip(onto or branch))
        write_files(self.folder, files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", f"Change {', '.join(files)}")
        self.git("push", f"HEAD:refs/heads/{branch}")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repo(server):
    return server.new_repo()


@pytest.fixture
def colleague(repo, tmp_path):
    colleague = Colleague(repo, tmp_path / "colleague")
    colleague.push("main", {"calc.py": "def add(a, b):\n    return a - b\n", **repo.files})
    return colleague
