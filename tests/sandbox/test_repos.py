"""The Repo cache, against real git servers on loopback."""

import os
import subprocess

import pytest
import trio

from jr2_trio.authoring.config import Git, GitCredential
from jr2_trio.sandbox import freshness, git_cache
from jr2_trio.sandbox.port import SandboxError
from jr2_trio.wire.errors import NotFound
from jr2_trio.wire.repos import Fetched, Stale
from tests.git_servers import git, https_git, make_origin, make_ssh_key, ssh_git

from .rig import no_wait, open_rig, spec_of


@pytest.fixture
def origin(tmp_path):
    return make_origin(tmp_path / "served" / "app.git", {"a.txt": "one\n"})


@pytest.fixture
def https(origin, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    with https_git(origin.parent) as server:
        monkeypatch.setenv("GIT_TOKEN", server.token)
        yield server


def rig(folder, *credentials, **config):
    return open_rig(folder, isolation=False, git=Git(credentials=credentials), **config)


async def provision(sandboxes, url, name="ws-one"):
    spec = spec_of(name, app=url)
    await sandboxes.place(spec, no_wait)
    await sandboxes.provision(name)
    return spec.repos[0]


async def test_https_clones_with_the_token_which_reaches_no_file(tmp_path, https):
    async with rig(tmp_path, GitCredential(match=https.match, token="GIT_TOKEN"), ca_bundle=https.ca_bundle) as s:
        repo = await provision(s, f"{https.url}/app.git")
        assert isinstance(await s.ask_fetch("ws-one", repo.identity), Fetched)
        [status] = (await s.repos()).repos
    assert (status.identity, status.nodes[0].synced) == (f"{https.match}/app", True)
    files = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert not [path for path in files if https.token.encode() in path.read_bytes()]


async def test_a_repo_outside_the_entry_gets_no_token_and_fails_with_gits_words(tmp_path, https):
    entry = GitCredential(match=f"{https.match}/ap", token="GIT_TOKEN")
    async with rig(tmp_path, entry, ca_bundle=https.ca_bundle) as sandboxes:
        with pytest.raises(SandboxError, match=r"Repo Slot app: cannot clone .*could not read Username"):
            await provision(sandboxes, f"{https.url}/app.git")
        [node] = (await sandboxes.repos()).repos[0].nodes
    assert (node.present, node.attempted) == (False, "Clone")
    assert set(https.passwords) == {None}


async def test_a_redirect_to_another_server_gets_no_token(tmp_path, origin, https):
    with https_git(origin.parent) as other:
        https.redirect_to = other.url
        bundle = tmp_path / "both.pem"
        bundle.write_text(https.ca_bundle.read_text() + other.ca_bundle.read_text())
        async with rig(tmp_path, GitCredential(match=https.match, token="GIT_TOKEN"), ca_bundle=bundle) as s:
            with pytest.raises(SandboxError):
                await provision(s, f"{https.url}/app.git")
    assert set(other.passwords) == {None}


async def test_ssh_clones_with_the_key_and_checks_the_host_strictly(tmp_path, origin):
    with ssh_git(origin.parent) as server:
        url = f"{server.url}/app.git"
        crlf_key = tmp_path / "key"
        crlf_key.write_bytes(b"\xef\xbb\xbf" + server.key.read_bytes().replace(b"\n", b"\r\n"))
        async with rig(tmp_path / "a b", GitCredential(match=server.match, ssh_key=crlf_key)) as sandboxes:
            await provision(sandboxes, url)

        impostor = make_ssh_key(tmp_path / "impostor").with_suffix(".pub").read_text()
        server.known_hosts.write_text(f"{server.known_hosts.read_text().split()[0]} {impostor}")
        entry = GitCredential(match=server.match, ssh_key=server.key, known_hosts=server.known_hosts)
        async with rig(tmp_path / "strict", entry) as sandboxes:
            with pytest.raises(SandboxError, match="Host key verification failed"):
                await provision(sandboxes, url)


async def test_while_the_remote_is_down_a_warm_cache_serves_a_fork_and_no_new_work(tmp_path, origin, monkeypatch):
    monkeypatch.setattr(freshness, "pauses", lambda *_, **__: [0, 0])
    async with rig(tmp_path) as sandboxes:
        repo = await provision(sandboxes, origin)
        base = git(origin, "rev-parse", "main").strip()
        away = origin.rename(tmp_path / "away")
        with pytest.raises(SandboxError, match=r"Repo Slot app: cannot fetch .* does not appear to be a git repo"):
            await provision(sandboxes, origin, "ws-two")
        await sandboxes.place(spec_of("ws-fork", app=origin).model_copy(update={"bases": {"app": base}}), no_wait)
        await sandboxes.provision("ws-fork")
        answer = await sandboxes.ask_fetch("ws-two", repo.identity)
        [node] = (await sandboxes.repos()).repos[0].nodes

        def come_back_after_one_try(*_, **__):
            yield 0
            away.rename(origin)
            yield 0

        monkeypatch.setattr(freshness, "pauses", come_back_after_one_try)
        await sandboxes.provision("ws-two")
        assert (await sandboxes.repos()).repos[0].nodes[0].synced
    assert isinstance(answer, Stale)
    assert (answer.as_of, answer.stale) == (node.last_fetched, node.last_error)
    assert (node.present, node.synced) == (True, False)


async def test_asks_that_come_together_share_a_fetch_and_too_many_are_stale(tmp_path, origin):
    answers = []

    async def ask():
        answers.append(await sandboxes.ask_fetch("ws-one", repo.identity))

    async with rig(tmp_path) as sandboxes:
        repo = await provision(sandboxes, origin)
        async with trio.open_nursery() as nursery:
            for _ in range(17):
                nursery.start_soon(ask)
        with pytest.raises(NotFound, match="does not mount"):
            await sandboxes.ask_fetch("ws-one", "example.com/other")
    assert len({answer.fetched for answer in answers if isinstance(answer, Fetched)}) == 1
    assert [answer.stale for answer in answers if isinstance(answer, Stale)] == [
        "more than 16 fetches of this Repo are waiting"
    ]


async def test_a_bound_repo_is_listed_until_no_workflow_names_it(tmp_path, origin):
    async with rig(tmp_path) as sandboxes:
        await sandboxes.bind_repos(spec_of(app=origin).repos)
    async with rig(tmp_path) as sandboxes:
        [listed] = (await sandboxes.repos()).repos
        assert (listed.bound, listed.last_attached) == (True, None)
        await sandboxes.bind_repos([])
        assert not (await sandboxes.repos()).repos[0].bound


async def test_another_workspaces_clone_cannot_be_named_as_a_repo(tmp_path):
    async with rig(tmp_path) as sandboxes:
        with pytest.raises(SandboxError, match="inside jr2's own state folder"):
            await provision(sandboxes, tmp_path / "state/sandboxes/ws-two/work/app/default")


async def test_a_cache_recovers_from_a_killed_git_and_never_loses_an_object(tmp_path, origin, monkeypatch):
    cache, remote = tmp_path / "cache", git_cache.Remote(str(origin))
    (cache / "objects").mkdir(parents=True)
    for left in (cache / "HEAD", tmp_path / "cache.cloning"):
        left.touch()
    assert not git_cache.is_present(cache)
    await git_cache.clone(cache, remote)
    first = git(cache, "rev-parse", "main")

    rewritten = git(origin, "commit-tree", "-m", "Rewritten", "HEAD^{tree}")
    git(origin, "update-ref", "refs/heads/main", rewritten)
    (cache / "refs/heads/main.lock").touch()
    await git_cache.fetch(cache, remote)
    monkeypatch.setattr(git_cache, "_LOOSE_OBJECTS", 1)
    await git_cache.repack_if_due(cache)
    assert git(cache, "count-objects").startswith("0 objects")
    assert (git(cache, "rev-parse", "main"), git(cache, "cat-file", "-t", first)) == (rewritten, "commit")


async def test_a_local_repo_may_be_a_checkout_and_may_belong_to_another_user(tmp_path, origin):
    git(tmp_path, "clone", origin, "checkout")
    if os.getuid() == 0:
        subprocess.run(["chown", "-R", "65534", tmp_path / "checkout"], check=True)  # noqa: ASYNC221
    async with rig(tmp_path) as sandboxes:
        repo = await provision(sandboxes, tmp_path / "checkout")
        assert isinstance(await sandboxes.ask_fetch("ws-one", repo.identity), Fetched)


async def test_a_clone_waits_for_a_git_that_outlived_its_orchestrator(tmp_path, origin):
    cache, (read, write) = tmp_path / "cache", os.pipe()
    async with git_cache._only_job(cache, 1) as lock:
        orphan = await trio.lowlevel.open_process(["cat"], stdin=read, pass_fds=[lock])
    async with trio.open_nursery() as nursery:
        with pytest.raises(git_cache.CacheGitFailed, match="from before a restart"):
            await git_cache.fetch(cache, git_cache.Remote(str(origin)), limit=0)
        nursery.start_soon(git_cache.clone, cache, git_cache.Remote(str(origin)))
        for end in (read, write):
            os.close(end)
        await orphan.wait()
    assert git_cache.is_present(cache)
