"""What a commit's checkout needs beyond its own git objects: its submodules, and files in Git LFS.

They are kept inside the Repo's cache, so a Sandbox that mounts the cache has them too:

    modules/<key>/                    the cache of each submodule, at any depth
    lfs/                              LFS objects; each submodule's cache has its own
    contents/<base>-<commit>.json     a `Contents`, written once all that it names is there
"""

from pydantic import Field

from .jobs import Message

_COMMIT = "^([0-9a-f]{40}|[0-9a-f]{64})$"


def repo_of_lfs_server(url: str) -> str:
    """The url that decides an LFS server's credential. Most servers lie below their repository."""
    return url.rstrip("/").removesuffix("/info/lfs")


class Member(Message):
    """The Repo, or one of its submodules."""

    path: str = ""
    """Below the Worktree; empty for the Repo itself."""
    parent: str = ""
    """The path of the member that holds it."""
    name: str = ""
    """As `.gitmodules` has it."""
    url: str
    cache: str = ""
    """Below the Repo's cache."""
    commit: str
    lfs: bool = False
    lfs_url: str | None = None
    """From `.lfsconfig`. With none, the server is found from `url`."""
    lfs_push_url: str | None = None
    git_dir: str = ""
    """As the Sandbox's programs see it, once it is checked out."""


class Contents(Message):
    base: str
    members: tuple[Member, ...] = ()
    """The Repo first, and each submodule after its parent."""
    problem: str | None = None


class LargeFile(Message):
    cache: str
    """That of its member."""
    oid: str = Field(pattern="^[0-9a-f]{64}$")
    size: int = Field(ge=0)

    def pointer(self) -> bytes:
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{self.oid}\nsize {self.size}\n".encode()

    @property
    def stored_at(self) -> str:
        """Below a git folder."""
        return f"lfs/objects/{self.oid[:2]}/{self.oid[2:4]}/{self.oid}"


class Wanted(Message):
    """Asks a cache for the contents of `commit`; or, if they are there already, for one more large file.

    The LFS server is the one that `base` names, since an Agent may have written any later commit.
    """

    base: str = Field(pattern=_COMMIT)
    commit: str = Field(pattern=_COMMIT)
    submodules: bool = True
    lfs: bool = True
    file: LargeFile | None = None

    @property
    def listed_at(self) -> str:
        """Below the Repo's cache."""
        without = ("" if self.submodules else "-no-submodules") + ("" if self.lfs else "-no-lfs")
        return f"contents/{self.base}-{self.commit}{without}.json"


class ContentsAsk(Message):
    """For a cache that is kept apart from the Config. `fence` has the `match` of each entry of `git.credentials`."""

    fence: list[str]
    wanted: list[Wanted]
