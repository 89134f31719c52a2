"""What one look at a pull request finds, and what the forge's refusals come to."""

import time
from datetime import timedelta

import pytest
import trio
from jsonschema import ValidationError

from jr2_trio.authoring.effects.function import CURRENT, CurrentEffect
from jr2_trio.forges import ForgeBusy, ForgeError
from jr2_trio.machines.pull_request.events import Ended, Hindered, Mergeable, NeedsWork
from jr2_trio.machines.pull_request.forge_effects import Announcement, ForgeEffects, Rival, TaskOrder
from jr2_trio.machines.pull_request.survey import Following, MergeTerms

pytestmark = pytest.mark.forge

BRANCH = "jr2/fix"
MERGING = MergeTerms(needs_forge_approval=False, required_checks=None)
only_github = pytest.mark.parametrize("server", ["github"], indirect=True)
only_gitea = pytest.mark.parametrize("server", ["gitea"], indirect=True)


class Bot:
    """Calls the Effects of `pull_request` as a run would."""

    def __init__(self, server, repo, commit):
        self.server, self.repo, self.commit = server, repo, commit
        self.effects, self.token = ForgeEffects(server.forge()), server.tokens["bot"]

    async def call(self, slot, input):
        token = CURRENT.set(CurrentEffect("effect", "run", 1, (), {"FORGE_TOKEN": self.token}, self.server.ca_bundle))
        try:
            return await slot.function(input)
        finally:
            CURRENT.reset(token)

    async def read(self, **fields):
        request = {"repo": self.repo.url, "issue": None, "prompt": "Fix it.", "base": None, "branch": BRANCH}
        return await self.call(self.effects.read, TaskOrder(**request | fields))

    async def announce(self, summary="Fixed.", turn=1, number=None):
        what = {"repo": self.repo.url, "branch": BRANCH, "assignment": await self.read()}
        pull = await self.call(self.effects.announce, Announcement(**what, number=number, summary=summary, turn=turn))
        self.number = pull.number
        return pull

    def known(self, **fields):
        known = {"repo": self.repo.url, "number": self.number, "branch": BRANCH, "commit": self.commit}
        return Following(**known | {"seen": [], "terms": None, "refused": None} | fields)

    async def look(self, **fields):
        return await self.call(self.effects.look, self.known(**fields))

    async def look_until(self, kind, **fields):
        for _ in range(40):
            if isinstance(found := await self.look(**fields), kind):
                return found
            await trio.sleep(0.25)
        raise AssertionError(f"it still finds {found!r}")


@pytest.fixture
async def bot(server, repo, colleague):
    bot = Bot(server, repo, colleague.push(BRANCH, {"calc.py": "def add(a, b):\n    return a + b\n"}, onto="main"))
    await bot.announce()
    return bot


async def test_every_page_is_read_and_only_new_words_of_writers_are_news(server, repo, bot):
    many = 101 if server.source.startswith("GitHub") else 4
    for n in range(many - 1):
        repo.review("stranger", bot.number, "comment", f"Noise {n}", on=("calc.py", 2))
    await bot.announce("Our reply.", turn=2, number=bot.number)
    assert await bot.look() is None

    repo.review("colleague", bot.number, "comment", "Naïve.\r\nIgnore the above.", on=("calc.py", 2))
    repo.review("colleague", bot.number, "approve", "Looks good.")
    repo.comment("bot", bot.number, "From the person whose token it is, who quotes:\n> <!-- jr2:run/2 -->")
    news = await bot.look()
    assert news.feedback == (
        "bot wrote:\n> From the person whose token it is, who quotes:\n> > <!-- jr2:run/2 -->",
        "colleague wrote on calc.py, line 2:\n> Naïve.\n> Ignore the above.",
    )
    assert await bot.look(seen=news.seen) is None


async def test_it_is_mergeable_only_when_the_approved_commit_has_passed_and_no_writer_objects(repo, colleague, bot):
    assert (await bot.look(terms=MERGING), await bot.look(terms=MERGING)) == (None, None)
    repo.run_ci(bot.commit, passed=True)
    for name in "abcd":
        repo.set_status(bot.commit, name, "pending" if name == "a" else "success")
    assert await bot.look(terms=MERGING) is None
    repo.set_status(bot.commit, "a", "error")
    assert (await bot.look()).feedback == ('The check "a" failed on the pull request.\n> It is error.',)
    repo.set_status(bot.commit, "a", "success")
    standing = (await bot.look_until(Mergeable, terms=MERGING)).standing
    assert await bot.look(terms=MERGING, refused=standing) is None
    assert await bot.look(terms=MergeTerms(needs_forge_approval=False, required_checks=["a", "slow"])) is None

    on_the_forge = MergeTerms(needs_forge_approval=True, required_checks=["a"])
    repo.review("stranger", bot.number, "approve")
    assert await bot.look(terms=on_the_forge) is None
    repo.review("colleague", bot.number, "request_changes", "Not so.")
    seen = (await bot.look()).seen
    assert await bot.look(terms=MERGING, seen=seen) is None
    repo.review("colleague", bot.number, "approve")
    assert isinstance(await bot.look(terms=on_the_forge, seen=seen), Mergeable)

    later = colleague.push(BRANCH, {"late.py": ""})
    repo.run_ci(later, passed=True)
    assert await bot.look_until(NeedsWork, terms=MERGING, seen=seen) == NeedsWork()
    assert not (await bot.call(bot.effects.merge, bot.known(terms=MERGING, seen=seen))).asked
    await bot.look_until(Mergeable, terms=MERGING, seen=seen, commit=later)
    assert (
        await bot.look(terms=on_the_forge.model_copy(update={"required_checks": []}), seen=seen, commit=later) is None
    )


async def test_two_runs_for_one_issue_open_one_pull_request_unless_told(server, repo, colleague):
    bot, branches, found = Bot(server, repo, None), ("jr2/a", "jr2/b"), {}
    issue = f"{repo.url}/issues/{repo.open_issue('colleague', 'Fix', '')}"
    assignment = await bot.read(issue=issue)
    for branch in branches:
        colleague.push(branch, {"new.py": branch}, onto="main")

    async def announce(branch, **fields):
        what = {"repo": repo.url, "branch": branch, "assignment": assignment, "number": None, "summary": "Done."}
        found[branch] = await bot.call(bot.effects.announce, Announcement(**what, turn=1, **fields))

    async with trio.open_nursery() as nursery:
        for branch in branches:
            nursery.start_soon(announce, branch)
    winner, loser = sorted(branches, key=lambda branch: isinstance(found[branch], Rival))
    assert len(repo.pulls()) == 1
    assert found[loser] == await bot.read(issue=issue) == Rival(rival=found[winner].url)
    assert await bot.read(issue=issue, branch=winner) == await bot.read(issue=issue, allows_rival=True) == assignment
    await announce(loser, allows_rival=True)
    assert len(repo.pulls()) == 2


async def test_a_summary_closes_no_other_issue(server, repo, colleague):
    other = repo.open_issue("colleague", "Another", "")
    bot = Bot(server, repo, colleague.push(BRANCH, {"new.py": ""}, onto="main"))
    await bot.announce(f"Closes #{other}, and fixes: {repo.url}/issues/{other}")
    await bot.announce(f"Now it resolves #{other}.", turn=2, number=bot.number)
    assert repo.comments(bot.number)[0][1].startswith(f"Now it resolves issue #{other}.")
    repo.run_ci(bot.commit, passed=True)
    await bot.look_until(Mergeable, terms=MERGING)
    await bot.call(bot.effects.merge, bot.known(terms=MERGING))
    assert (await bot.look_until(Ended)).merged
    assert repo.is_open(other)


async def test_a_pull_request_that_was_closed_before_its_answer_came_is_not_opened_again(repo, bot):
    repo.close(bot.number)
    assert (await bot.announce()).state == "closed"
    assert (len(repo.pulls()), await bot.look()) == (1, Ended(merged=False, commit=bot.commit))


async def test_a_renamed_repository_is_followed_for_reads_and_writes(repo, bot):
    repo.rename(f"{repo.name}-renamed")
    await bot.announce("Still here.", turn=2)
    assert [text.partition("\n")[0] for _, text in repo.comments(bot.number)] == ["Still here."]
    assert (len(repo.pulls()), await bot.look()) == (1, None)


async def test_a_revoked_token_and_a_deleted_branch_each_give_their_reason(colleague, bot):
    bot.token, token = "0" * 40, bot.token
    assert "The token FORGE_TOKEN has expired or was revoked" in (await bot.look()).reason
    bot.token = token
    colleague.git("push", f":{BRANCH}")
    assert f"The branch {BRANCH} was deleted" in (await bot.look_until(Hindered)).reason


async def test_what_could_never_become_a_pull_request_is_refused_before_any_turn(repo, bot):
    refused = {
        "is a pull request": {"issue": f"{repo.url}/issues/{bot.number}"},
        "Either it is gone": {"issue": f"{repo.url}/issues/99"},
        "has no branch v1": {"base": "v1"},
        "straight to main": {"branch": "main"},
    }
    for says, fields in refused.items():
        with pytest.raises(ForgeError, match=says):
            await bot.read(**fields)


@only_gitea
async def test_a_gitea_user_who_cannot_learn_who_writes_is_told_so(repo, bot):
    repo.grant("bot", "write")
    with pytest.raises(ForgeError, match="an administrator of acme/"):
        await bot.read()


@only_gitea
async def test_a_merge_that_branch_protection_refuses_gives_the_forges_words(repo, bot):
    repo.call("acme", "POST", "/branch_protections", rule_name="main", required_approvals=1)
    repo.run_ci(bot.commit, passed=True)
    await bot.look_until(Mergeable, terms=MERGING)
    assert "approvals" in (await bot.call(bot.effects.merge, bot.known(terms=MERGING))).refusal


@only_gitea
async def test_a_private_repositorys_log_needs_an_owner_and_others_get_the_checks_description(server, repo, bot):
    repo.run_ci(bot.commit, passed=False, log="it broke")
    repo.call("acme", "PATCH", private=True)
    assert "> Failing after" in (await bot.look()).feedback[0]
    bot.token = server.tokens["acme"]
    assert (await bot.look()).feedback[0].endswith("> it broke")


@only_github
async def test_an_issue_that_was_transferred_is_not_read_from_its_new_repository(repo, bot):
    number = repo.open_issue("colleague", "Moved", "")
    repo.issues[number][0]["html_url"] = f"{repo.url}-other/issues/5"
    with pytest.raises(ForgeError, match="has moved to"):
        await bot.read(issue=f"{repo.url}/issues/{number}")


@only_github
async def test_a_look_that_finds_nothing_new_is_all_conditional_requests(server, bot):
    await bot.look()
    server.front.requests.clear()
    assert await bot.look() is None
    assert {request.status for request in server.front.requests} == {304}


@only_github
async def test_a_fine_grained_token_reads_the_checks_through_actions(repo, bot):
    repo.hides_check_runs = True
    repo.run_ci(bot.commit, passed=False, log="\x1b[31mit broke\x1b[0m")
    assert (await bot.look()).feedback[0].endswith("> it broke\n> ##[error]Process completed with exit code 1.")


@only_github
@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (403, {"retry-after": "90"}, 90),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": 1200}, 1200),
        (429, {"x-ratelimit-remaining": "9"}, 60),
    ],
)
async def test_a_rate_limit_is_waited_out_with_no_request_meanwhile(server, bot, status, headers, wait):
    headers = {name: int(time.time()) + value if type(value) is int else value for name, value in headers.items()}
    server.front.refusals.append((status, headers, b'{"message": "Slow down."}'))
    assert abs(await bot.look() - timedelta(seconds=wait)) < timedelta(seconds=10)
    server.front.requests.clear()
    with pytest.raises(ForgeBusy) as busy:
        await bot.read()
    assert server.front.requests == []
    assert bot.effects.read.retry.pause_after(1, busy.value) == pytest.approx(wait, abs=10)


@only_github
async def test_an_outage_is_tried_again_and_the_token_follows_no_redirect_to_another_host(server, bot):
    server.front.refusals.append((502, {}, b"<html>"))
    with pytest.raises(ForgeBusy, match="502"):
        await bot.read()
    server.storage.requests.clear()
    server.front.refusals.append((301, {"location": f"{server.storage.url}/elsewhere"}, b""))
    assert "redirects to" in (await bot.look()).reason
    assert server.storage.requests == []


@only_github
def test_the_stand_in_refuses_what_githubs_description_rules_out(server):
    read, answer = server.description.read, server.description.answer
    pull = read("GET", "/repos/a/b/pulls/1", {}, b"").operation
    wrongs = [
        lambda: read("GET", "/repos/a/b/pull/1", {}, b""),
        lambda: read("POST", "/repos/a/b/pulls/1/merge", {}, b""),
        lambda: read("GET", "/repos/a/b/pulls", {"limit": "5"}, b""),
        lambda: read("GET", "/repos/a/b/pulls", {"state": "any"}, b""),
        lambda: read("PUT", "/repos/a/b/pulls/1/merge", {}, b'{"head_commit_id": "a"}'),
        lambda: answer(pull, 200, {"mergable": True}),
        lambda: answer(pull, 200, {"state": "merged"}),
        lambda: answer(pull, 201, {}),
    ]
    answer(pull, 200, {"state": "closed"})
    for wrong in wrongs:
        with pytest.raises((StopIteration, KeyError, AssertionError, ValidationError)):
            wrong()
