"""The Effector's push job and the sync back, on real repositories and servers."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import trio

from jr2_harness.effector.push.job import run_push
from jr2_harness.effector.vault import Vault
from jr2_harness.processes.jobs import Job
from jr2_harness.protocol.effector_settings import EffectorSettings, EffectorValues
from jr2_harness.protocol.push import PushOrder
from jr2_harness.scripts import push_sync
from jr2_trio import Config, Git, GitCredential, Push
from jr2_trio.authoring.config import GitIdentity, GitPush, GitSigning
from jr2_trio.sandbox.pushing import push_credentials, push_refusal
from tests.git_servers import GIT_ENV, git, https_git, make_origin, make_ssh_key, ssh_git
from tests.needs import need_tool

BOT = {"name": "Release Bot", "email": "bot@example.com"}


@dataclass
class Site:
    """An origin, its cache, and an Agent's clone on the branch `work`."""

    root: Path
    origin: Path
    worktree: Path
    url: str
    entry: GitCredential
    ca_bundle: Path | None = None
    pairs: list = field(default_factory=list)

    def commit(self, name, message=None):
        (self.worktree / name).write_text(name)
        git(self.worktree, "add", name)
        git(self.worktree, "commit", "-m", message or f"Add {name}")
        return git(self.worktree, "rev-parse", "HEAD")

    def published(self):
        return git(self.origin, "for-each-ref", "--format=%(objectname)", "refs/heads/work")

    def subjects(self):
        return git(self.origin, "log", "--first-parent", "--format=%s", "work").splitlines()

    def commit_at_origin(self, branch):
        colleague = {"GIT_AUTHOR_NAME": "Cy Colleague"}
        commit = git(self.origin, "commit-tree", "-m", "Theirs", "-p", branch, f"{branch}^{{tree}}", env=colleague)
        git(self.origin, "update-ref", f"refs/heads/{branch}", commit)

    def hook(self, script):
        (self.origin / "hooks/pre-receive").write_text(f"#!/bin/sh\n{script}\n")
        (self.origin / "hooks/pre-receive").chmod(0o755)

    async def push(self, **options):
        config = Config(name="test", git=Git(credentials=[self.entry]))
        settings = EffectorSettings(
            listen="unused",
            values=self.root / "no-values",
            scratch=self.root / ("scratch" * 12),
            repos=self.root / "repos",
            ca_bundle=self.ca_bundle,
        )
        vault = Vault(
            settings,
            EffectorValues(key="k" * 16, pushes=push_credentials(config, self.root, [self.url], self.root / "seen")),
        )
        vault.clear_scratch()
        order = {
            "url": self.url,
            "credential": self.entry.match,
            "worktree": str(self.worktree),
            "timeout": 60,
        }
        outcome = await run_push(
            vault, PushOrder(cache="app", branch="work", pairs=self.pairs, **order | options), Job()
        )
        assert list(settings.scratch.iterdir()) == []
        if "commits" in outcome:
            self.pairs.append({"published": outcome["published"], "source": outcome["source"]})
        return outcome

    def sync(self, outcome):
        facts = (outcome[name] for name in ("source", "published", "commits"))
        argv = [sys.executable, "-I", "-S", push_sync.__file__, "work", *facts]
        return subprocess.check_output(argv, cwd=self.worktree, env=GIT_ENV, text=True).strip()


@pytest.fixture
def site(tmp_path):
    origin = make_origin(tmp_path / "app.git", {"README": "hello"})
    git(tmp_path, "clone", "--bare", "--no-local", origin, "repos/app")
    git(tmp_path, "clone", "--shared", "repos/app", "work")
    git(tmp_path / "work", "switch", "-c", "work")
    entry = GitCredential(match=str(tmp_path), committer=GitIdentity(**BOT))
    return Site(tmp_path, origin, tmp_path / "work", str(origin), entry)


@pytest.fixture
def signing(site):
    key = make_ssh_key(site.root / "signing")
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))  # as Notepad would save it
    (site.root / "signers").write_text(f"bot@example.com {(site.root / 'signing.pub').read_text()}")
    git(site.origin, "config", "gpg.ssh.allowedSignersFile", site.root / "signers")
    site.entry = GitCredential(match=str(site.root), sign=GitSigning(ssh_key="signing", **BOT))
    return site


async def test_the_tip_is_pushed_and_a_repeat_changes_nothing(site):
    tip = site.commit("a")
    assert await site.push() == {
        "outcome": "pushed",
        "published": tip,
        "source": tip,
        "newCommits": 1,
        "sync": "skipped",
    }
    again = await site.push()
    assert (site.published(), again["unchanged"], again["newCommits"]) == (tip, True, 0)


async def test_a_pin_pushes_that_commit_or_nothing(site):
    approved, _ = site.commit("a"), site.commit("b")
    assert (await site.push(sha="1" * 40))["stage"] == "import"
    await site.push(sha=approved)
    assert site.published() == approved


async def test_rewritten_history_needs_force(site):
    first = site.commit("a")
    await site.push()
    git(site.worktree, "commit", "--amend", "-m", "Better")
    refused = await site.push(had=[first])
    assert (refused["outcome"], refused["stage"], site.published()) == ("rejected", "push", first)
    assert "merge or rebase" in refused["reason"]
    assert (await site.push(force=True, had=[first]))["previous"] == first
    assert site.subjects() == ["Better", "Start"]


@pytest.mark.parametrize("options", [{}, {"force": True}, {"force": True, "squash": "All of it"}])
async def test_a_colleagues_commit_is_never_erased_even_if_it_was_fetched(site, options):
    first = site.commit("a")
    await site.push(**options)
    site.commit_at_origin("work")
    theirs = site.published()
    git(site.worktree, "fetch", site.origin, "work:refs/remotes/origin/work")
    git(site.worktree, "commit", "--amend", "-m", "Better")
    outcome = await site.push(had=[first], **options)
    assert (outcome["outcome"], site.published()) == ("diverged", theirs)


async def test_force_replaces_a_colleagues_commit_that_the_branch_took_in(site):
    site.commit("a")
    await site.push()
    site.commit_at_origin("work")
    git(site.worktree, "pull", "--ff-only", site.origin, "work")
    on_top = site.commit("b")
    git(site.worktree, "reset", "--soft", "main")
    rewritten = site.commit("c")
    await site.push(force=True, had=[rewritten, on_top])
    assert site.published() == rewritten


async def test_a_squash_is_forced_over_its_own_earlier_copy_after_a_rebase(site):
    site.commit("a")
    site.sync(await site.push(squash="First"))
    site.commit_at_origin("main")
    git(site.root / "repos/app", "fetch", "origin", "main:main")
    git(site.worktree, "pull", "--rebase", "origin", "main")
    git(site.worktree, "reset", "--soft", "HEAD^")
    site.commit("b")
    assert (await site.push(squash="Second"))["outcome"] == "diverged"
    assert (await site.push(squash="Second", force=True))["outcome"] == "pushed"
    assert site.subjects() == ["Second", "Theirs", "Start"]


async def test_only_the_approved_commit_or_a_pinned_part_of_it_goes_out(site):
    first, approved, late = site.commit("a"), site.commit("b"), site.commit("c")
    assert "has since moved" in (await site.push(approved=approved))["reason"]
    assert "no part of it" in (await site.push(approved=approved, sha=late))["reason"]
    assert site.published() == ""
    await site.push(approved=approved, sha=first)
    assert site.published() == first


async def test_a_branch_with_no_commits_is_made_only_if_that_is_asked_for(site):
    outcome = await site.push()
    assert (outcome["unchanged"], outcome["newCommits"], site.published()) == (True, 0, "")
    await site.push(even_if_empty=True)
    assert site.published() == outcome["source"]


async def test_nothing_that_the_agent_configures_runs_or_redirects(site):
    tip, decoy, mark = site.commit("a"), make_origin(site.root / "decoy.git"), site.root / "ran"
    script = site.worktree / ".git/hooks/pre-push"
    script.write_text(f"#!/bin/sh\ntouch {mark}\n")
    script.chmod(0o755)
    for key in (
        "core.fsmonitor",
        "core.sshCommand",
        "uploadpack.packObjectsHook",
        "core.alternateRefsCommand",
    ):
        git(site.worktree, "config", key, script)
    git(site.worktree, "config", f"url.{decoy}.pushInsteadOf", site.url)
    await site.push()
    assert (site.published(), git(decoy, "for-each-ref"), mark.exists()) == (tip, "", False)


async def test_a_refusal_has_the_remotes_words(site):
    site.commit("a")
    site.hook("echo protected branch >&2; exit 1")
    assert "protected branch" in (await site.push())["detail"]


async def test_a_timeout_during_the_push_itself_is_unknown(site, nursery, mock_clock):
    site.commit("a")
    os.mkfifo(reached := site.root / "reached")
    site.hook(f"echo > {reached}; sleep 600")

    async def run_out_the_clock():
        await trio.to_thread.run_sync(reached.read_text, abandon_on_cancel=True)
        mock_clock.jump(61)

    nursery.start_soon(run_out_the_clock)
    assert await site.push() == {"outcome": "unknown", "reason": "the push did not finish in 60 s"}


async def test_an_empty_origin_takes_a_first_commit(site):
    site.url = str(origin := make_origin(site.root / "empty.git"))
    tip = site.commit("a")
    await site.push()
    assert git(origin, "rev-parse", "work") == tip


async def test_https_uses_the_push_token_and_follows_no_redirect(site, monkeypatch):
    tip = site.commit("a")
    with https_git(site.root) as server, https_git(site.root) as elsewhere:
        site.url, site.ca_bundle = f"{server.url}/app.git", server.ca_bundle
        site.entry = GitCredential(match=server.match, token="READ_TOKEN", push=GitPush(token="PUSH_TOKEN"))
        assert "PUSH_TOKEN is not set" in (await site.push())["reason"]
        monkeypatch.setenv("PUSH_TOKEN", "a-wrong-token")
        refused = await site.push()
        assert (refused["stage"], refused["reason"].endswith("it refused the token")) == ("fetch", True)
        monkeypatch.setenv("PUSH_TOKEN", server.token)
        server.redirect_to = elsewhere.url
        assert "302" in (await site.push())["detail"]
        server.redirect_to = None
        assert (await site.push())["outcome"] == "pushed"
    assert (site.published(), elsewhere.passwords) == (tip, [])


async def test_ssh_needs_a_known_host(site):
    tip = site.commit("a")
    (site.root / "no-hosts").touch()
    with ssh_git(site.root) as server:
        site.url = f"{server.url}/app.git"
        site.entry = GitCredential(match=server.match, ssh_key=server.key, known_hosts="no-hosts")
        assert "set known_hosts" in (await site.push())["reason"]
        site.entry = GitCredential(match=server.match, ssh_key=server.key, known_hosts=server.known_hosts)
        await site.push()
    assert site.published() == tip


async def test_signed_copies_keep_the_author_and_the_branch_moves_onto_them(signing):
    site = signing
    site.commit("a", "Füge a hinzu\n\n# kept\n")
    source = site.commit("b")
    outcome = await site.push(sign=True)
    shape = ("log", "-2", "--format=%T %an %ad %B", "work")
    assert git(site.origin, *shape) == git(site.worktree, *shape)
    assert git(site.origin, "log", "--format=%G? %cn", "work").splitlines() == ["G Release Bot"] * 2 + ["N Ann Author"]
    site.commit("later")
    (site.worktree / "a").write_text("staged")
    git(site.worktree, "add", "a")
    assert (outcome["source"], site.sync(outcome), site.sync(outcome)) == (source, "synced", "already")
    assert git(site.worktree, "rev-parse", "HEAD^") == site.published()
    assert git(site.worktree, "status", "--porcelain") == "M  a"
    following = await site.push(sign=True)
    assert (following["via"], following["newCommits"], len(site.subjects())) == ("ancestry", 1, 4)


@pytest.mark.parametrize("via", ["pair", "cherry"])
async def test_no_commit_is_signed_twice_when_the_sync_never_ran(signing, via):
    site = signing
    site.commit("a")
    first = await site.push(sign=True)
    site.commit("b")
    if via == "cherry":
        site.pairs.clear()
    second = await site.push(sign=True)
    assert (second["via"], git(site.origin, "rev-parse", "work^")) == (via, first["published"])
    assert site.sync(second) == "synced"
    git(site.worktree, "fsck", "--connectivity-only")


@pytest.mark.parametrize("options", [{"sign": True}, {"squash": "All of it"}])
async def test_a_push_run_again_after_a_crash_finds_its_own_copy(signing, options):
    source = signing.commit("a")
    first = await signing.push(**options)
    signing.pairs.clear()
    again = await signing.push(sha=source, **options)
    assert (again["published"], again["unchanged"]) == (first["published"], True)


async def test_an_amended_commit_is_signed_and_pushed_only_with_force(signing):
    signing.commit("a")
    await signing.push(sign=True)
    git(signing.worktree, "commit", "--amend", "-m", "Better")
    assert (await signing.push(sign=True))["outcome"] == "diverged"
    await signing.push(sign=True, force=True)
    assert signing.subjects() == ["Better", "Start"]


async def test_each_squash_is_one_commit_and_keeps_a_merge_of_the_base(site):
    site.commit("a"), site.commit("b")
    first = await site.push(squash="First round")
    assert (first["squashed"], first["newCommits"], site.sync(first)) == ("unsigned", 2, "synced")
    site.commit_at_origin("main")
    git(site.root / "repos/app", "fetch", "origin", "main:main")
    git(site.worktree, "pull", "--no-rebase", "--no-edit", "origin", "main")
    site.commit("c")
    await site.push(squash="Second round")
    assert site.subjects() == ["Second round", "First round", "Start"]
    assert git(site.origin, "rev-parse", "work^2") == git(site.origin, "rev-parse", "main")
    assert git(site.origin, "rev-parse", "work^{tree}") == git(site.worktree, "rev-parse", "HEAD^{tree}")


async def test_the_sync_waits_for_a_merge_and_leaves_a_rewritten_branch(site):
    source = site.commit("a")
    outcome = await site.push(squash="Squashed")
    (site.worktree / ".git/MERGE_HEAD").write_text(source)
    assert site.sync(outcome) == "busy a merge is under way"
    git(site.worktree, "reset", "--hard", "HEAD^")
    assert site.sync(outcome).startswith("not-synced the branch no longer has")


async def test_gpg_signs(site, tmp_path_factory):
    home = tmp_path_factory.mktemp("g")
    gpg = [need_tool("gpg"), "--homedir", str(home), "--batch", "--passphrase", ""]
    try:
        await trio.run_process([*gpg, "--quick-generate-key", "bot@example.com", "ed25519"], capture_stderr=True)
        await trio.run_process([*gpg, "--armor", "--output", site.root / "key.asc", "--export-secret-keys"])
        site.entry = GitCredential(match=str(site.root), sign=GitSigning(gpg_key="key.asc", **BOT))
        site.commit("a")
        outcome = await site.push(sign=True, squash="Signed")
        assert outcome.get("squashed") == "signed", outcome
        git(site.origin, "verify-commit", "work", env={"GNUPGHOME": str(home)})
    finally:
        await trio.run_process(["gpgconf", "--homedir", str(home), "--kill", "all"])


@pytest.mark.parametrize(
    ("url", "options", "says"),
    [
        ("http://git.test/a", {}, "not encrypted"),
        ("git://git.test/a", {}, "not encrypted"),
        ("https://other.test/a", {}, 'Add GitCredential(match="other.test/a", token='),
        ("/srv/git/a", {}, 'Add GitCredential(match="/srv/git/a")'),
        ("git@git.test:a", {}, "needs an ssh_key"),
        ("https://git.test/a", {"sign": True}, "needs sign="),
        ("https://git.test/a", {"squash": True}, "needs committer="),
    ],
)
def test_a_push_that_the_config_does_not_allow_is_refused_with_the_fix(url, options, says):
    config = Config(name="test", git=Git(credentials=[GitCredential(match="git.test", token="TOKEN")]))
    assert says in push_refusal(Push("publish", **options), url, config)
    assert push_refusal(Push("publish"), "https://git.test/a", config) is None


@pytest.mark.parametrize("given", [{"sha": "abc123", "message": "m"}, {"sha": "a" * 40, "message": " \n"}, None])
def test_a_short_sha_or_a_blank_message_is_a_defect(given):
    with pytest.raises(ValueError, match=r"sha|message"):
        Push("publish", pin=True, squash=True).encode_input(given)
