"""A node's cache agent brings the submodules and LFS files that a pod asks for, with each entry's own Secret."""

import pytest

from jr2_harness.protocol.contents import Contents, ContentsAsk, Wanted
from jr2_trio.cluster import names
from jr2_trio.cluster.cache.agent import CacheAgent
from jr2_trio.cluster.kube.secrets import secret
from jr2_trio.cluster.kube.views import Pod
from jr2_trio.cluster.resources import Repo
from tests.git_servers import git
from tests.sandbox.test_contents import oid_of, server  # noqa: F401

pytestmark = pytest.mark.long


class Secrets:
    """The API server, as far as the agent needs it."""

    def __init__(self, name, token):
        self.held = {name: secret(name, {"username": "x", "password": token})}

    async def get(self, kind, namespace, name):
        return self.held.get(name)

    async def apply(self, *arguments, **options):
        pass


async def test_a_pods_ask_fills_the_cache(tmp_path, server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("GIT_SSL_CAINFO", str(server.ca_bundle))
    match, commit = f"{server.match}/acme", git(tmp_path / "acme/app.git", "rev-parse", "main")
    wanted = Wanted(base=commit, commit=commit)
    about = {"name": "app", "uid": "1", "resourceVersion": "1", "creationTimestamp": "2020-01-01T00:00:00Z"}
    asks = {names.ASKED_FOR + "app": ContentsAsk(fence=[match], wanted=[wanted]).model_dump_json()}
    agent = CacheAgent(Secrets(names.git_secret(match), server.token), "ns", "n1", tmp_path / "node")
    spec = {"url": f"{server.url}/acme/app.git", "secretRef": {"name": names.git_secret(match)}}
    agent._repos.items["ns", "app"] = Repo.model_validate({"metadata": about, "spec": spec})
    pod = {"metadata": about | {"annotations": asks}, "spec": {"volumes": [{"name": names.REPO_VOLUME + "app"}]}}
    agent._pods.items["ns", "app"] = Pod.model_validate(pod)

    await agent._reconcile("app")

    listing = Contents.model_validate_json((tmp_path / "node/app" / wanted.listed_at).read_bytes())
    assert [member.path for member in listing.members] == ["", "vendor/lib", "vendor/lib/deep"], listing.problem
    stored = list(tmp_path.glob("node/app/**/lfs/objects/*/*/*"))
    assert {file.name for file in stored} == {oid_of(b"app\0data"), oid_of(b"lib\0data")}
    # A pod's user is not the agent's.
    assert all(path.stat().st_mode & 0o004 for file in stored for path in (file, *file.parents[:4]))
