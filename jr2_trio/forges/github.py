"""GitHub, and GitHub Enterprise."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import AliasPath, Field

from .api import ForgeError
from .forge import Forge, HostedRepo
from .records import CheckRun, Comment, CommitStatus, Mergeability, MergeMethod, Pull, Record, Review

_MERGEABILITY: Mapping[str, Mergeability] = {
    "clean": "clean",
    "has_hooks": "clean",
    "dirty": "conflict",
    "behind": "behind",
}


class _LineComment(Comment):
    original_line: int | None = None
    """Where it was made. `line` is None once that line has changed."""


class _Numbered(Record):
    id: int
    number: int = 0


class _Run(Record):
    """A check run, or a job of GitHub Actions. Each job is also a check run, with the same id."""

    id: int
    name: str
    conclusion: str | None = None
    app: str = Field(default="github-actions", validation_alias=AliasPath("app", "slug"))
    output: dict[str, object] = Field(default_factory=dict)

    def as_check(self) -> CheckRun:
        passed = self.conclusion in ("success", "neutral", "skipped")
        # A run that was cancelled, or waits for somebody's leave, says nothing about the code.
        failed = self.conclusion in ("failure", "timed_out")
        return CheckRun(
            id=f"run {self.id}",
            name=self.name,
            state="passed" if passed else "failed" if failed else "pending",
            detail="\n".join(str(self.output[part]) for part in ("title", "summary", "text") if self.output.get(part)),
            job=str(self.id) if self.app == "github-actions" else None,
        )


class _GitHubRepo(HostedRepo):
    async def line_comments(self, number: int, reviews: list[Review]) -> list[Comment]:
        submitted = {None, *(review.id for review in reviews)}
        return [
            each.model_copy(update={"line": each.line or each.original_line})
            for each in await self._api.all(_LineComment, f"/pulls/{number}/comments")
            if each.review in submitted
        ]

    async def find_pull(self, *, branch: str, base: str) -> Pull | None:
        owner = (await self.details()).full_name.partition("/")[0]  # as it is now, since it may have moved
        pulls = await self._api.all(_Numbered, "/pulls", state="all", head=f"{owner}:{branch}")
        return await self.pull(max(pull.number for pull in pulls)) if pulls else None

    async def mergeability(self, pull: Pull) -> Mergeability:
        return "waiting" if pull.draft else _MERGEABILITY.get(pull.mergeable_state, "waiting")

    async def checks(self, commit: str) -> list[CheckRun]:
        statuses = await self._api.all(CommitStatus, f"/commits/{commit}/status", key="statuses")
        return [each.as_check() for each in statuses] + [each.as_check() for each in await self._runs(commit)]

    async def _runs(self, commit: str) -> list[_Run]:
        try:
            return await self._api.all(_Run, f"/commits/{commit}/check-runs", key="check_runs")
        except ForgeError as error:
            if error.status != 403:
                raise
        # A fine-grained token cannot read a private repository's check runs, but it can read its Actions.
        jobs: list[_Run] = []
        for run in await self._api.all(_Numbered, "/actions/runs", key="workflow_runs", head_sha=commit):
            jobs += await self._api.all(_Run, f"/actions/runs/{run.id}/jobs", key="jobs")
        return jobs

    async def log(self, job: str) -> str:
        log = await self._api.tail(f"{self._api.base}/actions/jobs/{job}/logs")
        # After the last error come only the steps that clean up.
        before, mark, after = log.rpartition("##[error]")
        return before + mark + after.partition("\n")[0] if mark else log

    async def merge(self, number: int, *, commit: str, method: MergeMethod) -> None:
        await self._api.send("PUT", f"/pulls/{number}/merge", {"sha": commit, "merge_method": method})


class GitHub(Forge):
    """github.com; or with `url`, GitHub Enterprise. `api` is needed only if it is not at `<url>/api/v3`."""

    repo_class = _GitHubRepo
    page_parameter = "per_page"
    headers: ClassVar = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}

    def __init__(self, url: str = "https://github.com", *, token: str = "GITHUB_TOKEN", api: str | None = None) -> None:
        url = url.rstrip("/")
        usual = "https://api.github.com" if url == "https://github.com" else f"{url}/api/v3"
        super().__init__(url, api=api or usual, token=token)
