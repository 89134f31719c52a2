"""Submodules and Git LFS, from a real remote over https or from a local checkout, through a whole run."""

import base64
import hashlib
import json

import pytest
from pydantic import BaseModel

from jr2_trio import (
    Command,
    Config,
    Git,
    GitCredential,
    Machine,
    Push,
    Secret,
    WorkspaceLost,
    open_orchestrator,
    secret,
    workspace,
)
from tests.git_servers import git, https_git, make_origin, ssh_git
from tests.needs import need_tool

from .rig import need_isolation

pytestmark = pytest.mark.long
TRACKED = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}


class Log(BaseModel):
    outcomes: list[dict] = []


def oid_of(content):
    return hashlib.sha256(content).hexdigest()


def pointer(content):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid_of(content)}\nsize {len(content)}\n"


def link(origin, path, url, commit):
    """Add a submodule to a bare repository's main."""
    work = origin.with_suffix(".work")
    git(origin.parent, "clone", origin, work)
    git(work, "config", "-f", ".gitmodules", f"submodule.{path}.path", path)
    git(work, "config", "-f", ".gitmodules", f"submodule.{path}.url", url)
    git(work, "update-index", "--add", ".gitmodules", "--cacheinfo", f"160000,{commit},{path}")
    git(work, "commit", "-m", "Link")
    git(work, "push")
    return work


@pytest.fixture
def server(tmp_path, monkeypatch):
    """`acme/app` has a large file and the submodule `lib`, which has a large file and the submodule `deep`."""
    need_isolation()
    need_tool("git-lfs")
    with https_git(tmp_path) as served:
        monkeypatch.setenv("GIT_TOKEN", served.token)
        served.lfs |= {oid_of(content): content for content in (b"app\0data", b"lib\0data", b"old\0data")}
        deep = make_origin(tmp_path / "acme/deep.git", {"deep.txt": "deep\n"})
        lib = make_origin(tmp_path / "acme/lib.git", {**TRACKED, "lib.txt": "lib\n", "lib.bin": pointer(b"lib\0data")})
        app = make_origin(tmp_path / "acme/app.git", {**TRACKED, "model.bin": pointer(b"app\0data")})
        link(lib, "deep", f"{served.url}/acme/deep.git", git(deep, "rev-parse", "main"))
        work = link(app, "vendor/lib", "../lib.git", git(lib, "rev-parse", "main"))
        (work / "model.bin").write_text(pointer(b"old\0data"))
        git(work, "commit", "-m", "Another model", "model.bin")
        git(work, "push", "origin", "HEAD:other")
        yield served


async def run(tmp_path, server, script, *, repo=None, matches=None, entries=None, **options):
    """The run's fault; or the script's output, and the outcome of the push after it."""
    body = Machine("work", context=Log)
    working, pushing = body.state("working"), body.state("pushing")
    done = body.final("done", output=lambda log: log)
    for state, slot, after in (
        (working, Command("work", ["sh", "-ec", script], **options), pushing),
        (pushing, Push("push"), done),
    ):
        state.invoke(slot).on_outcome(to=after, do=lambda log, outcome: log.outcomes.append(outcome.wire()))
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    machine = workspace(body, repos={"app": repo or f"{server.url}/acme/app.git"}, branch="fix")
    entries = entries or [
        GitCredential(match=match, token="GIT_TOKEN") for match in matches or [f"{server.match}/acme"]
    ]
    config = Config(
        name="test", git=Git(credentials=entries), ca_bundle=server.ca_bundle, secrets=[Secret(name="GIT_TOKEN")]
    )
    async with open_orchestrator({"one": machine}, store=tmp_path / "jr2/db", config=config) as jr2:
        ended = await (await jr2.start("one")).wait()
    if ended.fault:
        return ended.fault
    worked, pushed = ended.output["outcomes"]
    assert (worked["code"], worked.get("dirty")) == (0, None), worked
    return worked["tail"], pushed


CHANGE = """
cat model.bin vendor/lib/lib.bin vendor/lib/deep/deep.txt
git status --short
(cd vendor/lib && printf 'new\\0lib' > lib.bin && git commit -qam 'In lib')
printf 'new\\0app' > new.bin && cp model.bin copy.bin && git add -A && git commit -qm 'In app'
"""


async def test_they_are_checked_out_and_what_changed_in_them_is_pushed_first(tmp_path, server):
    script = (
        CHANGE
        + "git fetch -q && git -C vendor/lib fetch -q && git checkout -q origin/other -- model.bin; cat model.bin"
    )
    seen, pushed = await run(tmp_path, server, script)
    assert seen == "app\0datalib\0datadeep\nold\0data"
    assert pushed["outcome"] == "pushed", pushed
    app, lib, deep = (tmp_path / f"acme/{name}.git" for name in ("app", "lib", "deep"))
    assert git(app, "rev-parse", "fix:vendor/lib") == git(lib, "rev-parse", "fix")
    assert git(app, "show", "fix:new.bin") == pointer(b"new\0app").strip()
    assert [server.lfs[oid] for oid in server.uploads] == [b"new\0lib", b"new\0app"]
    assert git(deep, "branch", "--format=%(refname:short)") == "main"


async def test_a_command_with_secrets_has_them_in_its_own_checkout(tmp_path, server):
    script = "cat model.bin vendor/lib/lib.bin vendor/lib/deep/deep.txt"
    seen, _ = await run(tmp_path, server, script, env={"KEY": secret("GIT_TOKEN")})
    assert seen == "app\0datalib\0datadeep\n"


async def test_a_local_checkout_lends_its_own_submodules_and_large_files(tmp_path, server):
    checkout = tmp_path / "mine/app"
    git(tmp_path, "clone", tmp_path / "acme/app.git", checkout)
    moved = f"url.{tmp_path}/.insteadOf={server.url}/"
    git(checkout, "-c", "protocol.file.allow=always", "-c", moved, "submodule", "update", "--init", "--recursive")
    for store, content in ((".git", b"app\0data"), (".git/modules/vendor/lib", b"lib\0data")):
        oid = oid_of(content)
        (folder := checkout / store / "lfs/objects" / oid[:2] / oid[2:4]).mkdir(parents=True)
        (folder / oid).write_bytes(content)
    seen, pushed = await run(tmp_path, server, CHANGE, repo=str(checkout), matches=[str(checkout)])
    assert (seen, pushed["outcome"]) == ("app\0datalib\0datadeep\n", "pushed"), pushed
    assert git(checkout, "rev-parse", "fix:vendor/lib") == git(checkout / "vendor/lib", "rev-parse", "fix")
    assert next(checkout.glob(f".git/lfs/objects/*/*/{oid_of(b'new' + bytes(1) + b'app')}")).exists()
    assert server.passwords == []


async def test_a_submodule_outside_the_fence_is_named_and_can_be_gone_without(tmp_path, server):
    matches = [f"{server.match}/acme/{name}" for name in ("app", "lib")]
    fault = await run(tmp_path, server, "true", matches=matches)
    assert f"the submodule vendor/lib/deep: {server.url}/acme/deep.git matches no entry of git.credentials" in fault
    repo = {"url": f"{server.url}/acme/app.git", "submodules": False, "lfs": False}
    seen, _ = await run(tmp_path, server, "ls vendor/lib; cat model.bin", repo=repo, matches=matches)
    assert seen == pointer(b"app\0data")


async def test_a_large_file_that_cannot_be_had_is_named(tmp_path, server):
    del server.lfs[oid_of(b"lib\0data")]
    assert "the LFS file vendor/lib/lib.bin cannot be fetched" in await run(tmp_path, server, "true")


async def test_the_lfs_server_is_the_bases_and_never_the_agents(tmp_path, server):
    with https_git(tmp_path) as other:
        script = (
            f"git config -f .lfsconfig lfs.url {other.url}/x.git/info/lfs; echo a > a.bin; git add -A; git commit -qm A"
        )
        _, pushed = await run(tmp_path, server, script)
        assert (pushed["outcome"], server.uploads) == ("pushed", [oid_of(b"a\n")])
        assert (await run(tmp_path, server, "cat a.bin"))[0] == "a\n"
        git(tmp_path / "acme/app.git", "branch", "--force", "main", "fix")
        assert f"the LFS server in .lfsconfig: {other.url}/x.git matches no entry" in await run(
            tmp_path, server, "true"
        )
        assert other.passwords == []


ADD = """
git clone -q vendor/lib/deep /tmp/up; git -C /tmp/up -c user.name=A -c user.email=a commit -q --allow-empty -m Up
git -c protocol.file.allow=always -c url./tmp/up.insteadOf=https://git.example/up submodule -q add https://git.example/up
"""


async def test_a_submodule_that_was_added_at_a_published_commit_is_pushed_as_a_link(tmp_path, server):
    seen, pushed = await run(tmp_path, server, ADD + "git commit -qm Add; git -C up rev-parse HEAD")
    assert pushed["outcome"] == "pushed", pushed
    assert git(tmp_path / "acme/app.git", "rev-parse", "fix:up") == seen.strip()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (ADD + "git -C up -c user.name=A -c user.email=a commit --allow-empty -m Own", "on no branch of its server"),
        (ADD + "git commit -qm Add; git submodule deinit up; touch b", "up is not checked out"),
        (ADD + "git config -f .gitmodules submodule.up.url /tmp/up", "only a link"),
        ("git init inner; git -C inner -c user.name=A -c user.email=a commit --allow-empty -m A", "only a link"),
        ("echo a > a.bin", "a.bin is an LFS pointer"),
    ],
)
async def test_a_commit_that_names_content_which_would_be_nowhere_is_not_pushed(tmp_path, server, script, words):
    _, pushed = await run(
        tmp_path, server, f"{script}; git add -A; git commit -qm A; rm -r ../default/.git/lfs/objects"
    )
    assert (pushed["outcome"], words in pushed["reason"]) == ("rejected", True), pushed
    assert "fix" not in git(tmp_path / "acme/app.git", "branch")


async def test_over_ssh_the_lfs_server_is_the_one_that_the_ssh_server_names(tmp_path, server):
    with ssh_git(tmp_path) as ssh:
        basic = base64.b64encode(f"x:{server.token}".encode()).decode()
        grant = {"href": f"{server.url}/acme/app.git/info/lfs", "header": {"Authorization": f"Basic {basic}"}}
        (command := tmp_path / "sshd/git-shell-commands/git-lfs-authenticate").parent.mkdir()
        command.write_text(f"#!/bin/sh\necho '{json.dumps(grant)}'\n")
        command.chmod(0o755)
        entry = GitCredential(match=ssh.match, ssh_key=ssh.key, known_hosts=ssh.known_hosts)
        repo = {"url": f"{ssh.url}/acme/app.git", "submodules": False}
        script = "cat model.bin; echo a > a.bin; git add -A; git commit -qm A"
        seen, pushed = await run(tmp_path, server, script, repo=repo, entries=[entry])
    assert (seen, pushed["outcome"], server.uploads) == ("app\0data", "pushed", [oid_of(b"a\n")]), pushed
