"""The seam: a `Forge` is a server, and a `HostedRepo` is one repository on it. What both forges share is here."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import ClassVar
from urllib.parse import quote

import httpx
from pydantic import AliasChoices, AliasPath, Field

from jr2_trio import LoadError, current_effect

from .api import Api, ApiMemory, ForgeError, parse
from .records import CheckRun, Comment, Issue, Mergeability, MergeMethod, Pull, Record, RepoDetails, Review

_ADDRESS = re.compile(r"https://[\w.-]+(:\d+)?(/[\w.-]+)*", re.ASCII)
_PLACE = re.compile(
    r"/(?P<repo>[\w-][\w.-]*/(?!\.+(/|$))[\w.-]+?)(\.git|/issues/(?P<issue>[1-9]\d{0,9}))?/?([?#].*)?", re.ASCII
)
_STRANGER_SECONDS = 300
_MOST_STRANGERS = 10_000


class _Branch(Record):
    commit: str = Field(validation_alias=AliasChoices(AliasPath("commit", "sha"), AliasPath("commit", "id")))


class _Access(Record):
    permission: str


class HostedRepo(ABC):
    """Each call may raise `ForgeError` or `ForgeBusy`."""

    def __init__(self, api: Api, url: str, strangers: dict[tuple[str, str], float]) -> None:
        self._api = api
        self.url = url
        self._writers: set[str] = set()
        self._strangers = strangers

    async def details(self) -> RepoDetails:
        """Raises unless the token's user can do all that a pull request needs."""
        details = await self._api.get(RepoDetails, "")
        if details.archived:
            raise ForgeError(f"{details.full_name} is archived, so it takes no pull request.")
        if not details.permissions.get("push", True):
            raise ForgeError(f"The user of the token {self._api.token_name} cannot write to {details.full_name}.")
        return details

    async def can_write(self, user: str) -> bool:
        """A no is remembered for some minutes, so that a crowd of strangers cannot use up the rate limit."""
        if user in self._writers:
            return True
        if not user or self._strangers.get((self.url, user), 0) > time.monotonic():
            return False
        access = await self._api.find(_Access, f"/collaborators/{quote(user, safe='')}/permission")
        if access and access.permission in ("write", "admin", "owner"):
            self._writers.add(user)
            return True
        if len(self._strangers) >= _MOST_STRANGERS:
            self._strangers.clear()
        self._strangers[self.url, user] = time.monotonic() + _STRANGER_SECONDS
        return False

    async def tip(self, branch: str) -> str | None:
        found = await self._api.find(_Branch, f"/branches/{quote(branch, safe='')}")
        return found.commit if found else None

    async def issue(self, number: int) -> Issue:
        return await self._api.get(Issue, f"/issues/{number}")

    async def labelled(self, label: str) -> list[Issue]:
        """The open issues that have the label, oldest first."""
        issues = await self._api.all(Issue, "/issues", state="open", labels=label)
        # Given a label that does not exist, Gitea lists every issue.
        having = [issue for issue in issues if label.casefold() in (each.name.casefold() for each in issue.labels)]
        return sorted((issue for issue in having if not issue.pull_request), key=lambda issue: issue.number)

    async def comments(self, number: int) -> list[Comment]:
        """Those below an issue or a pull request, and not on a line."""
        return await self._api.all(Comment, f"/issues/{number}/comments")

    async def comment(self, number: int, text: str) -> None:
        await self._api.send("POST", f"/issues/{number}/comments", {"body": text})

    async def pull(self, number: int) -> Pull:
        return await self._api.get(Pull, f"/pulls/{number}")

    async def pulls(self) -> list[Pull]:
        """Those that are open."""
        return await self._api.all(Pull, "/pulls", state="open")

    async def open_pull(self, *, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return parse(Pull, await self._api.send("POST", "/pulls", fields))

    async def reviews(self, number: int) -> list[Review]:
        """Those that were submitted, oldest first. The token's own user would see their drafts too."""
        return [each for each in await self._api.all(Review, f"/pulls/{number}/reviews") if each.state != "PENDING"]

    @abstractmethod
    async def line_comments(self, number: int, reviews: list[Review]) -> list[Comment]:
        """The comments that these reviews made on lines of the change."""

    @abstractmethod
    async def find_pull(self, *, branch: str, base: str) -> Pull | None:
        """A pull request from that branch, whether open or not."""

    @abstractmethod
    async def mergeability(self, pull: Pull) -> Mergeability: ...

    @abstractmethod
    async def checks(self, commit: str) -> list[CheckRun]:
        """The latest run of each check."""

    @abstractmethod
    async def log(self, job: str) -> str:
        """The end of the log of a check's `job`."""

    @abstractmethod
    async def merge(self, number: int, *, commit: str, method: MergeMethod) -> None:
        """The forge refuses unless `commit` is the pull request's head."""


class Forge:
    """A server at `url`, reached with the Config's secret `token`."""

    repo_class: ClassVar[type[HostedRepo]]
    page_parameter: ClassVar[str]
    headers: ClassVar[Mapping[str, str]] = {}

    def __init__(self, url: str, *, api: str, token: str) -> None:
        self.url, self.api, self.token = url.rstrip("/"), api.rstrip("/"), token
        if not (_ADDRESS.fullmatch(self.url) and _ADDRESS.fullmatch(self.api)):
            raise LoadError(f'{type(self).__name__}: give its https address alone, such as "https://git.example".')
        self._memory = ApiMemory()
        self._strangers: dict[tuple[str, str], float] = {}

    def locate(self, url: str) -> tuple[str, int | None]:
        """The `owner/name` in a repository's or an issue's URL, and the issue's number. Raises `ValueError`."""
        is_here = url[: len(self.url)].lower() == self.url.lower()
        place = _PLACE.fullmatch(url, len(self.url)) if is_here else None
        if place is None:
            raise ValueError(f"give a URL such as {self.url}/acme/app, or {self.url}/acme/app/issues/7")
        return place["repo"], int(place["issue"]) if place["issue"] else None

    @asynccontextmanager
    async def open_repo(self, url: str) -> AsyncIterator[HostedRepo]:
        """The repository in that URL. Use it in an `@effect` that lists `token` in its `secrets`."""
        name, effect = self.locate(url)[0], current_effect()
        token = effect.secret(self.token).strip()
        headers = {"user-agent": "jr2", **self.headers}
        async with httpx.AsyncClient(headers=headers, timeout=60, verify=effect.ssl_context()) as http:
            api = Api(http, f"{self.api}/repos/{name}", token, self.token, self.page_parameter, self._memory)
            yield self.repo_class(api, f"{self.url}/{name}", self._strangers)
