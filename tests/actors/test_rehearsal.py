"""A Workspace whose Push could never succeed ends before its body starts, and one of an odd shape is pushed."""

import pytest

from jr2_trio import (
    Command,
    Config,
    Git,
    GitCredential,
    GitSigning,
    Machine,
    Push,
    WorkspaceLost,
    open_orchestrator,
    workspace,
)
from jr2_trio.authoring.config.git import GitPush
from tests.git_servers import git, https_git, make_origin
from tests.sandbox.rig import need_isolation

pytestmark = pytest.mark.long


@pytest.fixture
def origin(tmp_path):
    need_isolation()
    return make_origin(tmp_path / "app.git", {"a.txt": "one\n"})


async def outcome_of(tmp_path, url, credential, *, branch="jr2/work", sign=False, **config):
    body = Machine("pushes")
    working, pushing = body.state("working"), body.state("pushing")
    failed = body.failure("failed", reason="the body ran, and failed")
    commit = working.invoke(Command("commit", ["sh", "-c", "echo two >> a.txt && git commit -qam Two"]))
    push = pushing.invoke(Push("publish", sign=sign))
    for call, following in ((commit, pushing), (push, body.final("done"))):
        call.on_ok(to=following)
        call.on_outcome(to=failed)
    body.on(WorkspaceLost, to=failed)
    workflows = {"one": workspace(body, repos={"app": str(url)}, branch=branch)}
    config = Config(name="test", git=Git(credentials=[credential]), **config)
    async with open_orchestrator(workflows, store=tmp_path / "jr2/db", config=config) as jr2:
        ended = await (await jr2.start("one")).wait()
    if ended.status == "error":
        assert ended.value == "attaching"
    return ended.fault or ended.status


@pytest.mark.parametrize("other", ["jr2", "jr2/work/old"])
async def test_a_branch_that_git_cannot_keep_beside_another(tmp_path, origin, other):
    git(origin, "branch", other, "main")
    assert f"the remote has the branch {other}," in await outcome_of(tmp_path, origin, GitCredential(match=str(origin)))


async def test_a_branch_that_is_checked_out(tmp_path, origin):
    git(tmp_path, "clone", origin, "checkout")
    fault = await outcome_of(tmp_path, tmp_path / "checkout", GitCredential(match=str(tmp_path)), branch="main")
    assert "it has main checked out" in fault


async def test_a_signing_key_that_cannot_sign(tmp_path, origin):
    (tmp_path / "key").write_text("a PRIVATE KEY that is none\n")
    sign = GitSigning(name="Bot", email="bot@example.com", ssh_key=tmp_path / "key")
    assert "cannot be signed" in await outcome_of(
        tmp_path, origin, GitCredential(match=str(origin), sign=sign), sign=True
    )


@pytest.mark.parametrize(
    ("token", "redirects", "words"),
    [
        ("", False, "PUSH is not set"),
        ("a-wrong-token", False, "it refused the token"),
        (None, True, "its url redirects"),
    ],
)
async def test_a_credential_or_a_redirect(tmp_path, origin, monkeypatch, token, redirects, words):
    with https_git(tmp_path) as server:
        monkeypatch.setenv("CLONE", server.token)
        monkeypatch.setenv("PUSH", server.token if token is None else token)
        server.renamed["/old.git"] = "/app.git"
        url = f"{server.url}/{'old' if redirects else 'app'}.git"
        credential = GitCredential(match=server.match, token="CLONE", push=GitPush(token="PUSH"))
        assert words in await outcome_of(tmp_path, url, credential, ca_bundle=server.ca_bundle)


@pytest.mark.parametrize("detached", [False, True])
async def test_a_shallow_checkout_as_ci_makes_is_pushed(tmp_path, origin, detached):
    for number in range(2):
        git(origin, "branch", "-f", "more", git(origin, "commit-tree", "-p", "main", "-m", number, "main^{tree}"))
        git(origin, "update-ref", "refs/heads/main", "more")
    checkout = tmp_path / "checkout"
    git(tmp_path, "clone", "--depth=1", f"file://{origin}", checkout)
    if detached:
        git(checkout, "checkout", "--detach")
        git(checkout, "branch", "-D", "main")
    assert await outcome_of(tmp_path, checkout, GitCredential(match=str(checkout))) == "done"
    assert git(checkout, "log", "--format=%s", "jr2/work").split() == ["Two", "1"]
