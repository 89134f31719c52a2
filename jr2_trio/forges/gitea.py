"""Gitea."""

import re
from urllib.parse import quote

import trio

from .api import ForgeError
from .forge import Forge, HostedRepo
from .records import CheckRun, Comment, CommitStatus, Mergeability, MergeMethod, Pull, Record, RepoDetails, Review

_JOB_PAGE = re.compile(r"/actions/runs/\d+/jobs/\d+$")
_CONFLICT_CHECK_SECONDS = 3


class _LineComment(Comment):
    position: int = 0
    original_position: int = 0
    """The line in the old file, for a comment on one that was removed."""


class _Comparison(Record):
    total_commits: int


class _Job(Record):
    id: int
    html_url: str


class _GiteaRepo(HostedRepo):
    async def details(self) -> RepoDetails:
        details = await super().details()
        if not details.permissions.get("admin"):
            raise ForgeError(
                f"Make the user of the token {self._api.token_name} an administrator of {details.full_name}. "
                "Gitea tells nobody else who can write to it, and only their words may reach the coder."
            )
        return details

    async def line_comments(self, number: int, reviews: list[Review]) -> list[Comment]:
        found: list[_LineComment] = []
        for review in reviews:
            if review.comments_count:
                found += await self._api.all(_LineComment, f"/pulls/{number}/reviews/{review.id}/comments")
        return [each.model_copy(update={"line": each.position or each.original_position}) for each in found]

    async def find_pull(self, *, branch: str, base: str) -> Pull | None:
        return await self._api.find(Pull, f"/pulls/{quote(base, safe='')}/{quote(branch)}")

    async def mergeability(self, pull: Pull) -> Mergeability:
        """Gitea also says "not mergeable" while it is still working that out, after each push to either branch."""
        if pull.mergeable or pull.draft:
            return "waiting" if pull.draft else "clean"
        ahead = await self._api.get(_Comparison, f"/compare/{pull.head}...{quote(pull.base)}")
        if not ahead.total_commits:
            return "waiting"
        await trio.sleep(_CONFLICT_CHECK_SECONDS)
        again = await self.pull(pull.number)
        return "conflict" if again.state == "open" and again.head == pull.head and not again.mergeable else "waiting"

    async def checks(self, commit: str) -> list[CheckRun]:
        # The answer's own `state` covers only the statuses on its page.
        statuses = await self._api.all(CommitStatus, f"/commits/{commit}/status", key="statuses")
        return [each.as_check(job[0] if (job := _JOB_PAGE.search(each.target_url)) else None) for each in statuses]

    async def log(self, job: str) -> str:
        """Only an owner may list the jobs, to learn their ids. The job's own page serves a public repository."""
        try:
            jobs = await self._api.all(_Job, "/actions/jobs", key="jobs", status="failure")
        except ForgeError:
            jobs = []
        urls = (f"{self._api.base}/actions/jobs/{each.id}/logs" for each in jobs if each.html_url.endswith(job))
        return await self._api.tail(next(urls, f"{self.url}{job}/logs"))

    async def merge(self, number: int, *, commit: str, method: MergeMethod) -> None:
        await self._api.send("POST", f"/pulls/{number}/merge", {"Do": method, "head_commit_id": commit})


class Gitea(Forge):
    """The Gitea server at `url`."""

    repo_class = _GiteaRepo
    page_parameter = "limit"

    def __init__(self, url: str, *, token: str = "GITEA_TOKEN") -> None:
        super().__init__(url, api=f"{url.rstrip('/')}/api/v1", token=token)
