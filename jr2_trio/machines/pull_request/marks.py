"""Every text that we post ends in a hidden mark. It keeps the text from coming back as feedback, and lets a post
whose answer was lost be found again. The author cannot serve for that, since the token may be a reviewer's own.
"""

import re

from jr2_trio.forges import HostedRepo

_LONGEST = 60_000  # GitHub takes 65,536 characters


def marked(text: str, key: str) -> str:
    return f"{text[:_LONGEST]}\n\n<!-- jr2:{key} -->"


def key_in(body: str) -> str | None:
    """A person's reply that quotes a mark has none of its own."""
    mark = re.fullmatch(r"<!-- jr2:(\S+) -->", body.rstrip().rpartition("\n")[2])
    return mark[1] if mark else None


async def has_comment(repo: HostedRepo, number: int, key: str) -> bool:
    """Anybody can type a mark, so one counts only from somebody who can write to the repository."""
    for comment in await repo.comments(number):
        if key_in(comment.body) == key and await repo.can_write(comment.author):
            return True
    return False


async def comment_once(repo: HostedRepo, number: int, text: str, key: str) -> None:
    if not await has_comment(repo, number, key):
        await repo.comment(number, marked(text, key))
