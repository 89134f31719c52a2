"""What a forge says, in the same form for each. Fields are read from the names that GitHub and Gitea share."""

from typing import Annotated, Literal, TypeAlias

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, ConfigDict, Field

MergeMethod: TypeAlias = Literal["merge", "squash", "rebase"]
Mergeability: TypeAlias = Literal["clean", "conflict", "behind", "waiting"]
"""`behind` means that the forge wants the base merged in first, and `waiting` covers every other hindrance."""

_Body = Annotated[str, BeforeValidator(lambda text: text or "")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, defer_build=True)


class Written(Record):
    author: str = Field(default="", validation_alias=AliasPath("user", "login"))
    """Empty if the account was deleted."""
    body: _Body = ""


class RepoDetails(Record):
    full_name: str
    default_branch: str
    archived: bool = False
    permissions: dict[str, bool] = {}


class Label(Record):
    name: str


class Issue(Written):
    number: int
    url: str = Field(validation_alias="html_url")
    title: str
    state: Literal["open", "closed"]
    labels: list[Label] = []
    pull_request: object = None
    """Set if it is really a pull request, which both forges also list as an issue."""


class Pull(Written):
    number: int
    url: str = Field(validation_alias="html_url")
    state: Literal["open", "closed"]
    merged: bool = False
    draft: bool = False
    mergeable: bool | None = None
    mergeable_state: str = ""
    head: str = Field(validation_alias=AliasPath("head", "sha"))
    branch: str = Field(default="", validation_alias=AliasPath("head", "ref"))
    base: str = Field(validation_alias=AliasPath("base", "ref"))


class Comment(Written):
    id: int
    path: str | None = None
    line: int | None = None
    review: int | None = Field(default=None, validation_alias="pull_request_review_id")


class Review(Written):
    id: int
    state: str
    commit: str | None = Field(default=None, validation_alias="commit_id")
    dismissed: bool = False
    comments_count: int = 0

    @property
    def verdict(self) -> Literal["approved", "changes requested", "dismissed"] | None:
        """None for one that only comments, which leaves its author's earlier verdict standing."""
        if self.dismissed or self.state == "DISMISSED":
            return "dismissed"
        if self.state in ("CHANGES_REQUESTED", "REQUEST_CHANGES"):
            return "changes requested"
        return "approved" if self.state == "APPROVED" else None


class CheckRun(Record):
    id: str
    """New each time that the check runs."""
    name: str
    state: Literal["pending", "passed", "failed"]
    detail: str = ""
    job: str | None = None
    """What the forge needs to find its log, if the forge ran it."""


class CommitStatus(Record):
    id: int
    context: str
    state: str = Field(validation_alias=AliasChoices("state", "status"))
    description: _Body = ""
    target_url: _Body = ""

    def as_check(self, job: str | None = None) -> CheckRun:
        passed, failed = self.state in ("success", "skipped"), self.state in ("failure", "error", "warning")
        return CheckRun(
            id=f"status {self.id}",
            name=self.context,
            state="passed" if passed else "failed" if failed else "pending",
            detail=f"{self.description}\n{self.target_url}".strip(),
            job=job,
        )
