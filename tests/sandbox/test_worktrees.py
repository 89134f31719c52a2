"""Attaching, on every shape of repository."""

import pytest

from jr2_trio.sandbox.port import SandboxError
from tests.git_servers import git, make_origin

from .rig import open_rig, ready, spec_of


@pytest.fixture
def origin(tmp_path):
    return make_origin(tmp_path / "app.git", {"a.txt": "one\n"})


def add_commit(origin, branch, parent="HEAD"):
    commit = git(origin, "commit-tree", "-p", parent, "-m", f"On {branch}", f"{parent}^{{tree}}")
    git(origin, "update-ref", f"refs/heads/{branch}", commit)
    return commit


@pytest.fixture
async def sandboxes(tmp_path):
    """Not isolated, so that a test can run git in the Worktrees."""
    async with open_rig(tmp_path, isolation=False) as opened:
        yield opened


async def test_each_slot_gets_a_worktree_and_slots_of_one_repo_share_a_cache(tmp_path, origin):
    other = make_origin(tmp_path / "docs.git", {"b.txt": "two\n"}, branch="trunk")
    async with open_rig(tmp_path) as sandboxes:
        attached = await ready(sandboxes, spec_of(docs=other, app=origin, again=f"file://{origin}/"))
        assert len((await sandboxes.repos()).repos) == 2
    assert list(attached.repos.values()) == [f"/work/{slot}/jr2-work" for slot in ("docs", "app", "again")]
    assert attached.bases["docs"] == git(other, "rev-parse", "trunk")
    assert (tmp_path / "state/sandboxes/ws-one/work/docs/jr2-work/b.txt").read_text() == "two\n"


async def test_an_empty_repo_gives_a_branch_whose_first_commit_has_no_parent(tmp_path, sandboxes):
    attached = await ready(sandboxes, spec_of(app=make_origin(tmp_path / "empty.git")))
    worktree = tmp_path / attached.repos["app"]
    (worktree / "new.txt").write_text("first\n")
    git(worktree, "add", ".")
    git(worktree, "commit", "-m", "First")
    assert git(worktree, "rev-list", "--count", "jr2/work") == "1"
    assert attached.bases == {}


async def test_a_branch_that_the_remote_has_is_continued(sandboxes, origin):
    fork, published = git(origin, "rev-parse", "main"), add_commit(origin, "jr2/work")
    add_commit(origin, "main")
    attached = await ready(sandboxes, spec_of(app=origin))
    assert git(attached.repos["app"], "rev-parse", "HEAD") == published
    assert attached.bases["app"] == fork


async def test_a_branch_with_a_history_of_its_own_is_not_its_own_base(sandboxes, origin):
    published = git(origin, "commit-tree", "-m", "With a planted AGENTS.md", "main^{tree}")
    git(origin, "update-ref", "refs/heads/jr2/work", published)
    attached = await ready(sandboxes, spec_of(app=origin))
    assert git(attached.repos["app"], "rev-parse", "HEAD") == published
    assert attached.bases["app"] == git(origin, "rev-parse", "main")


async def test_the_default_branch_can_be_the_workspaces_own(sandboxes, origin):
    attached = await ready(sandboxes, spec_of(app=origin, branch="main"))
    assert git(attached.repos["app"], "symbolic-ref", "--short", "HEAD") == "main"


async def test_a_ref_may_be_a_branch_a_tag_or_a_commit(sandboxes, origin):
    commit = add_commit(origin, "release")
    git(origin, "tag", "v1", commit)
    for number, ref in enumerate(["release", "v1", commit[:10]]):
        worktree = (await ready(sandboxes, spec_of(f"ws-{number}", app=origin, ref=ref))).repos["app"]
        assert git(worktree, "rev-parse", "HEAD") == commit
        assert git(worktree, "symbolic-ref", "--short", "HEAD") == "jr2/work"
    with pytest.raises(SandboxError, match=r"no branch, tag or commit 'v2'\. Its branches: main, release"):
        await ready(sandboxes, spec_of(app=origin, ref="v2"))


async def test_a_remote_whose_head_names_no_branch_uses_its_only_branch(sandboxes, origin):
    git(origin, "branch", "--move", "main", "develop")
    git(origin, "symbolic-ref", "HEAD", "refs/heads/master")
    assert (await ready(sandboxes, spec_of(app=origin))).bases["app"] == git(origin, "rev-parse", "develop")


async def test_a_warm_cache_follows_a_new_default_branch_and_drops_deleted_ones(sandboxes, origin):
    await ready(sandboxes, spec_of("ws-first", app=origin))
    commit = add_commit(origin, "next")
    add_commit(origin, "another")
    git(origin, "symbolic-ref", "HEAD", "refs/heads/next")
    git(origin, "branch", "-D", "main")
    attached = await ready(sandboxes, spec_of(app=origin))
    assert attached.bases["app"] == commit
    assert "origin/main" not in git(attached.repos["app"], "branch", "--remotes")


async def test_attaching_again_keeps_work_and_resets_the_review_worktree(tmp_path, sandboxes, origin):
    sha = add_commit(origin, "proposal")
    spec = spec_of(app=origin, docs=make_origin(tmp_path / "docs.git", {"b": ""}), review_sha=sha)
    attached = await ready(sandboxes, spec)
    worktree, review = tmp_path / attached.repos["app"], tmp_path / attached.review["app"]
    for file in (worktree / "a.txt", review / "a.txt", review / "stray"):
        file.write_text("changed\n")
    assert await sandboxes.attach(spec) == attached
    assert list(attached.review) == ["app"]
    assert (worktree / "a.txt").read_text() == "changed\n"
    assert (git(review, "rev-parse", "HEAD"), git(review, "status", "--short")) == (sha, "")


async def test_a_review_sha_that_no_repo_has_is_refused(sandboxes, origin):
    with pytest.raises(SandboxError, match="review_sha abcdef12 is no commit"):
        await ready(sandboxes, spec_of(app=origin, review_sha="abcdef12"))


async def test_half_an_attach_is_done_again(tmp_path, sandboxes, origin):
    spec = spec_of(app=origin)
    worktree = tmp_path / (await ready(sandboxes, spec)).repos["app"]
    (worktree.parent / "default/.git/jr2-attached").unlink()
    (worktree / "a.txt").unlink()
    await sandboxes.attach(spec)
    assert (worktree / "a.txt").exists()
