"""The block of an Instance's AGENTS.md that leads a coding assistant to the docs of the installed release."""

import re
from importlib.metadata import version
from pathlib import Path

from .bundled import bundled
from .terminal import say

BEGIN, END = "<!-- BEGIN:jr2-docs -->", "<!-- END:jr2-docs -->"

# Nothing in it depends on the machine, since the file is committed.
_INSTRUCTIONS = """\
## jr2

This is an Instance of jr2-trio {version}. Its API is not in your training data, so read the docs before you
write a Machine. They are installed with it, in the folder that this prints:

    python -m jr2_trio.cli.bundled

Run `jr2 check` and `pytest` before you hand over a change. Never read or print `.env`.
"""


def docs_block() -> list[str]:
    """The lines between the markers."""
    docs = bundled("docs")
    pages = [*sorted(page.name for page in docs.glob("*.md")), "../examples/README.md"]
    index = [f"- `{page}`: {_title(docs / page)}" for page in pages]
    return [*_INSTRUCTIONS.format(version=version("jr2-trio")).splitlines(), "", *index]


def _title(page: Path) -> str:
    return page.read_text("utf-8").partition("\n")[0].lstrip("# ")


def refresh_agents_md(root: Path) -> None:
    """Bring the block up to date, if the file has one. No other byte changes, and a problem is only a warning."""
    file = root / "AGENTS.md"
    try:
        old = file.read_bytes()
        if (new := _refreshed(old)) != old:
            file.write_bytes(new)
            say(f"AGENTS.md: jr2 block updated for {version('jr2-trio')}")
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        say(f"warning: AGENTS.md is left as it is: {error}")


def _refreshed(text: bytes) -> bytes:
    line = rb"(?:^|(?<=\A\xef\xbb\xbf))(%b|%b)(\r?\n|\Z)" % (BEGIN.encode(), END.encode())
    markers = list(re.finditer(line, text, re.MULTILINE))
    if not markers:
        return text
    if [marker[1].decode() for marker in markers] != [BEGIN, END]:
        raise ValueError(f"it must have one line {BEGIN}, and after it one line {END}")
    begin, end = markers
    block = b"".join(each.encode() + begin[2] for each in docs_block())
    return text[: begin.end()] + block + text[end.start() :]
