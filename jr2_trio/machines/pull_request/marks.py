"""Every text that we post ends in a hidden mark. It keeps the text from coming back as feedback, and lets a post
whose answer was lost be found again. The author cannot serve for that, since the token may be a reviewer's own.
"""

import re
from weakref import WeakValueDictionary

import trio

from jr2_trio.forges import HostedRepo

_LONGEST = 60_000  # GitHub takes 65,536 characters
_locks: WeakValueDictionary[tuple[str, int], trio.Lock] = WeakValueDictionary()


def marked(text: str, key: str) -> str:
    return f"{text[:_LONGEST]}\n\n<!-- jr2:{key} -->"


def key_in(body: str) -> str | None:
    """A person's reply that quotes a mark has none of its own."""
    mark = re.fullmatch(r"<!-- jr2:(\S+) -->", body.rstrip().rpartition("\n")[2])
    return mark[1] if mark else None


def lock_for(repo: HostedRepo, number: int) -> trio.Lock:
    """Hold this from a look at an issue to the write that it allows, so that two runs cannot both find nothing."""
    return _locks.setdefault((repo.url.lower(), number), trio.Lock())


async def first_key(repo: HostedRepo, number: int, key: str) -> str | None:
    """The first mark among the comments that is `key` or `key/...`.

    Anybody can type a mark, so one counts only from somebody who can write to the repository.
    """
    for comment in await repo.comments(number):
        found = key_in(comment.body)
        if f"{found}/".startswith(f"{key}/") and await repo.can_write(comment.author):
            return found
    return None


async def comment_once(repo: HostedRepo, number: int, text: str, key: str) -> None:
    async with lock_for(repo, number):
        if not await first_key(repo, number, key):
            await repo.comment(number, marked(text, key))
