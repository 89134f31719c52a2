"""The options of a `workspace()`, checked when they are written, and what one run's input makes of them."""

import dataclasses
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NotRequired, TypeAlias, TypedDict

from pydantic import BaseModel

from jr2_harness.protocol.egress import egress_entry
from jr2_trio.authoring.machines.arguments import synchronous
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.repo_urls import parse_url
from jr2_trio.authoring.sizes import StatedSize, stated_size
from jr2_trio.authoring.slots import OPEN, Open
from jr2_trio.statechart.macrostep import Broken

_SLOT_KEY = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,99}")
_NOT_IN_A_REF = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|^[-/]|[/.]$|(^|/)\.|\.lock(/|$)|^(@|HEAD|)$")
_TAKEN_FOR_ANOTHER_NAME = re.compile(r"refs/|[0-9a-fA-F]{40}$|[0-9a-fA-F]{64}$")
_LONGEST_REF_BYTES = 200


class RepoAt(TypedDict):
    """A Repo, and the branch, tag or commit to start from. Its submodules and LFS files come too, unless turned off."""

    url: str | os.PathLike[str]
    ref: NotRequired[str | None]
    submodules: NotRequired[bool]
    lfs: NotRequired[bool]


Bound: TypeAlias = str | os.PathLike[str] | RepoAt
Commands: TypeAlias = Sequence[str | Sequence[str]]
"""Each is a shell line, or a program and its arguments."""
Setup: TypeAlias = Commands | Mapping[str, Commands]


class BoundRepo(BaseModel):
    url: str
    ref: str | None = None
    per_run: bool = False
    submodules: bool = True
    lfs: bool = True


class Plan(BaseModel):
    """All of a Workspace that may depend on the run's input. A `branch` of None takes the default."""

    repos: dict[str, BoundRepo]
    branch: str | None = None
    review_sha: str | None = None
    work_group: int | None = None
    setup: dict[str, list[str]] = {}
    """Shell lines, by Repo Slot."""


@dataclass(frozen=True, eq=False)
class WorkspaceOptions:
    """What `Machine.wrapper` holds for a `workspace()`. `inner` is the body."""

    parts: ClassVar = ("repos", "image", "user", "resources", "egress")
    """What `customize` may set."""

    inner: Machine[Any, Any, Any]
    input: type[BaseModel] | None
    repos: Mapping[str, Any] | Open
    branch: object
    review_sha: object
    work_group: object
    setup: object
    image: str | None
    user_image: str | None
    user_size: StatedSize
    size: StatedSize
    secrets: Sequence[str]
    egress: Sequence[str] | None
    effector_image: str | None
    origin: str
    build: Callable[["WorkspaceOptions"], Machine[Any, Any, Any]]

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Machine):
            raise refusal(f"workspace() takes the body, a Machine, first; got {self.inner!r}.")
        try:
            self._check()
        except ValueError as error:
            raise refusal(f"workspace({self.inner.id}): {error}") from None

    def _check(self) -> None:
        if (door := self.inner.input_model) is not None:
            raise ValueError(
                f"the body also gets handles that no caller can send, so it takes no input=. "
                f"Move it here: workspace(..., input={door.__name__})."
            )
        if self.input is not None and "workspace" in getattr(self.input, "model_fields", ()):
            raise ValueError("the input has a field workspace, which the handles would replace. Rename it.")
        if self.repos is not OPEN and (not isinstance(self.repos, Mapping) or not self.repos):
            raise ValueError('repos needs at least one slot, as in repos={"app": "https://..."}, or OPEN.')
        for slot in self.slots:
            if not isinstance(slot, str) or not _SLOT_KEY.fullmatch(slot):
                raise ValueError(f"{slot!r} cannot name a Repo Slot. Use a letter, then letters, digits, . _ or -.")
        self.bound_repos()
        for given in (*self.slots.values(), self.branch, self.review_sha, self.work_group, self.setup):
            if callable(given):
                synchronous(given, "a function of the input")
        _plan(
            {},
            *(None if callable(each) else each for each in (self.branch, self.review_sha, self.work_group)),
        )
        if not callable(self.setup):
            _setup(self.setup, None if self.repos is OPEN else list(self.slots))
        for name, image in (
            ("image", self.image),
            ("user", self.user_image),
            ("effector", self.effector_image),
        ):
            if image is not None and (not isinstance(image, str) or not image.strip()):
                raise ValueError(f'{name} is a registry ref, or "file:" and a build context; got {image!r}.')
        if isinstance(self.secrets, str) or not all(isinstance(name, str) for name in self.secrets):
            raise ValueError('secrets is a list of names, as in secrets=["NPM_TOKEN"].')
        if len(set(self.secrets)) < len(self.secrets):
            raise ValueError("secrets lists a name twice; keep one.")
        if self.egress is not None:
            _check_egress(self.egress)

    @property
    def slots(self) -> Mapping[str, Any]:
        return {} if self.repos is OPEN else self.repos

    def open_slots(self) -> tuple[str, ...]:
        """The Repo Slots that are still `OPEN`; `*` stands for the whole map."""
        return ("*",) if self.repos is OPEN else tuple(slot for slot, repo in self.repos.items() if repo is OPEN)

    def bound_repos(self) -> dict[str, BoundRepo]:
        """The slots whose Repo is the same for every run."""
        return {
            slot: _bound(slot, repo, per_run=False)
            for slot, repo in self.slots.items()
            if repo is not OPEN and not callable(repo)
        }

    def plan(self, input: object) -> Plan:
        """Raises `Broken` if this input gives no sound Workspace, and `ValueError` if a slot is still `OPEN`."""
        if unbound := self.open_slots():
            slot = unbound[0].replace("*", "app")
            raise ValueError(f'a Repo Slot is OPEN. Bind it: customize(machine, repos={{"{slot}": "https://..."}}).')
        named = {slot: repo(input) if callable(repo) else repo for slot, repo in self.slots.items()}
        given = [each(input) if callable(each) else each for each in (self.branch, self.review_sha, self.work_group)]
        setup = self.setup(input) if callable(self.setup) else self.setup
        try:
            repos = {slot: _bound(slot, repo, per_run=callable(self.slots[slot])) for slot, repo in named.items()}
            return _plan(repos, *given).model_copy(update={"setup": _setup(setup, list(repos))})
        except ValueError as error:
            raise Broken(str(error)) from None

    def rebuilt(self, inner: Machine[Any, Any, Any], **changes: Any) -> Machine[Any, Any, Any]:
        """This wrapper around another body, with any of its `parts` changed."""
        fields: dict[str, Any] = {"inner": inner}
        try:
            for name, value in changes.items():
                if value is not None:
                    fields |= self._changed(name, value)
        except ValueError as error:
            raise refusal(f"workspace({inner.id}): {error}") from None
        return self.build(dataclasses.replace(self, **fields))

    def _changed(self, name: str, value: Any) -> dict[str, Any]:
        match name:
            case "image" | "egress":
                return {name: value}
            case "resources":
                return {"size": stated_size(value).over(self.size)}
            case "user":
                return dict(zip(("user_image", "user_size"), user_container(value), strict=True))
            case "repos" if self.repos is OPEN or not isinstance(value, Mapping):
                return {"repos": value}
            case "repos":
                for slot in value.keys() - self.slots.keys():
                    raise ValueError(f"it has no Repo Slot {slot!r}. Its slots are: {', '.join(self.slots)}.")
                return {"repos": {**self.slots, **value}}
        raise ValueError(f"it has no part {name!r}. Its parts are: {', '.join(self.parts)}.")


def user_container(user: Any) -> tuple[str | None, StatedSize]:
    """The image and the share of the Size, from either form of `user=`."""
    if not isinstance(user, Mapping):
        return user, StatedSize()
    if "image" not in user or user.keys() - {"image", "resources"}:
        raise ValueError('user is an image, or {"image": ..., "resources": ...}.')
    size = stated_size(user.get("resources"))
    if size.disk or size.processes:
        raise ValueError("a User Container's resources has only memory and cpu.")
    return user["image"], size


def _check_egress(egress: object) -> None:
    if not isinstance(egress, list | tuple) or not all(isinstance(entry, str) for entry in egress):
        raise ValueError('egress is a list of hosts, as in egress=["packages.example.com"].')
    for entry in egress:
        try:
            egress_entry(entry)
        except ValueError as error:
            raise ValueError(f"egress has {entry!r:.100}: {error}.") from None


def _bound(slot: str, repo: object, *, per_run: bool) -> BoundRepo:
    fields = repo if isinstance(repo, Mapping) else {"url": repo}
    url, ref = fields.get("url"), fields.get("ref")
    try:
        if not isinstance(url, str | os.PathLike) or fields.keys() - RepoAt.__annotations__:
            raise ValueError(f'give a url, or {{"url": ..., "ref": ...}}; got a {type(repo).__name__} that is neither.')
        parse_url(os.fspath(url))
        submodules, lfs = fields.get("submodules", True), fields.get("lfs", True)
        if not isinstance(submodules, bool) or not isinstance(lfs, bool):
            raise ValueError('"submodules" and "lfs" are True or False.')
        ref = None if ref is None else _ref("ref", ref)
        return BoundRepo(url=os.fspath(url), ref=ref, per_run=per_run, submodules=submodules, lfs=lfs)
    except ValueError as error:
        raise ValueError(f"Repo Slot {slot}: {error}") from None


def _plan(repos: dict[str, BoundRepo], branch: object, review_sha: object, work_group: object) -> Plan:
    if branch is not None and _ref("branch", branch).lower() == "default":
        raise ValueError('the branch cannot be "default", which is the folder of the clone itself.')
    if isinstance(branch, str) and _TAKEN_FOR_ANOTHER_NAME.match(branch):
        raise ValueError(
            f'forges refuse the branch {branch!r}, which reads as a ref or a commit. Give a name such as "fix/login".'
        )
    if review_sha is not None and not (isinstance(review_sha, str) and re.fullmatch("[0-9a-fA-F]{4,64}", review_sha)):
        raise ValueError(f"review_sha is the id of a commit, in hex; got {review_sha!r:.100}.")
    if work_group is not None and (type(work_group) is not int or work_group < 0):
        raise ValueError(f"work_group is a group id, a whole number from 0; got {work_group!r:.100}.")
    return Plan.model_validate({"repos": repos, "branch": branch, "review_sha": review_sha, "work_group": work_group})


def _setup(setup: object, slots: list[str] | None) -> dict[str, list[str]]:
    """`slots` is None while they are not known."""
    by_slot = setup if isinstance(setup, Mapping) else {slots[0] if slots else "": setup}
    lines: dict[str, list[str]] = {}
    for slot, commands in by_slot.items():
        if slots is not None and slot not in slots:
            raise ValueError(f"setup names the Repo Slot {slot!r}, but the Workspace has: {', '.join(slots)}.")
        if isinstance(commands, str) or not isinstance(commands, Sequence):
            raise ValueError(f'setup is a list of commands, as in setup=["npm ci"]; got {commands!r:.100}.')
        if commands:
            lines[slot] = [_shell_line(each) for each in commands]
    return lines


def _shell_line(command: object) -> str:
    is_argv = isinstance(command, list | tuple) and all(isinstance(word, str) for word in command)
    line = shlex.join(command) if is_argv and isinstance(command, list | tuple) else command
    if not isinstance(line, str) or not line.strip() or "\0" in line:
        raise ValueError(f"each command of setup is a shell line or a list of words; got {command!r:.100}.")
    return line


def _ref(role: str, name: object) -> str:
    if not isinstance(name, str) or not name.isprintable() or _NOT_IN_A_REF.search(name):
        raise ValueError(f'git does not take {name!r:.100} as a {role}. Give a name such as "fix/login".')
    if len(name.encode()) > _LONGEST_REF_BYTES:
        raise ValueError(f"a {role} has at most {_LONGEST_REF_BYTES} bytes; this one has {len(name.encode())}.")
    return name
