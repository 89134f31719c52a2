"""The five file tools, as a script that runs confined, so that it can open only what the Agent's shell could.

It reads `{tool, arguments}` on stdin and writes `{text, error?, image?}` on stdout. It starts once for each
call, with no site packages, so it imports only the standard library.
"""

import base64
import fnmatch
import json
import os
import re
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import Any, BinaryIO

MOST_LINES = 2000
MOST_BYTES = 50 * 1024
MOST_MATCHES = 200
_LONGEST_MATCH = 500
_LARGEST_IMAGE = 3_750_000  # 5 MB as base64, the most that Anthropic takes
_LARGEST_EDIT = 32 * 2**20
_IMAGES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}

Answer = dict[str, Any]


class Mistake(Exception):
    """The call cannot be done as it was asked."""


def read(path: str, offset: int = 1, limit: int = MOST_LINES) -> Answer:
    with _opened(path) as file:
        head = file.read(8192)
        file.seek(0)
        if kind := next((kind for kind, magic in _IMAGES.items() if re.match(magic, head, re.DOTALL)), None):
            return _image(path, kind, file.read(_LARGEST_IMAGE + 1))
        if b"\0" in head:
            raise Mistake(f"{path} holds NUL bytes: it is binary, or UTF-16. Look at it with bash.")
        shown = bytearray()
        number = 0
        for number, line in enumerate(_lines(file), 1):
            if number < offset:
                continue
            if number - offset >= min(limit, MOST_LINES) or (shown and len(shown) + len(line) > MOST_BYTES):
                more = f"[Lines {offset}-{number - 1}. There is more: read again with offset={number}.]"
                return {"text": f"{_text(shown)}\n{more}"}
            if len(line) > MOST_BYTES:
                line = line[:MOST_BYTES] + b" [The line is cut at 50 KB. Use bash for the rest.]\n"
            shown += line
    if offset > max(number, 1):
        raise Mistake(f"{path} has {number} lines, so there is no line {offset}.")
    return {"text": _text(shown) or f"[{path} is empty.]"}


def write(path: str, content: str) -> Answer:
    if os.path.exists(path):
        _opened(path).close()
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        return {"text": f"Wrote {file.write(content.encode())} bytes to {path}."}


def edit(path: str, edits: list[dict[str, str]]) -> Answer:
    with _opened(path) as file:
        original = file.read(_LARGEST_EDIT + 1)
    if len(original) > _LARGEST_EDIT:
        raise Mistake(f"{path} is over 32 MB. Change it with bash.")
    changes = sorted(_located(original, number, **change) for number, change in enumerate(edits, 1))
    if any(before[1] > after[0] for before, after in pairwise(changes)):
        raise Mistake("Two of the edits overlap. Join them into one. Nothing was changed.")
    edited = original
    for start, end, new in reversed(changes):
        edited = edited[:start] + new + edited[end:]
    with open(path, "r+b") as file:  # in place, so that links and modes stay
        file.write(edited)
        file.truncate()
    return {"text": f"Made {len(changes)} edit{'s' * (len(changes) > 1)} in {path}."}


def grep(pattern: str, path: str = ".") -> Answer:
    try:
        wanted = re.compile(pattern)
    except re.error as error:
        raise Mistake(f"The pattern is not a regular expression: {error}.") from None
    names = [os.path.join(path, name) for name in _files(path)] if os.path.isdir(path) else [path]
    os.stat(path)
    return _listing((match for name in names for match in _matches(wanted, name)), "No line matches.")


def glob(pattern: str, path: str = ".") -> Answer:
    if os.path.isabs(pattern):
        path, pattern = re.split(r"/(?=[^/]*[*?\[{]|[^/]*$)", pattern, maxsplit=1)
        path = path or "/"
    patterns = [
        (choice.removeprefix("./") if "/" in choice else f"**/{choice}").split("/") for choice in _choices(pattern)
    ]
    found = (name for name in _files(path) if any(_fits(name.split("/"), steps) for steps in patterns))
    return _listing((os.path.normpath(os.path.join(path, name)) for name in found), "No file matches.")


def _opened(path: str) -> BinaryIO:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):  # a pipe or a device could block for ever
        raise Mistake(f"{path} is a folder." if stat.S_ISDIR(mode) else f"{path} is not a regular file.")
    return open(path, "rb")


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Each line, but only the start of a huge one."""
    while line := file.readline(2**20):
        yield line
        while line and not line.endswith(b"\n"):
            line = file.readline(2**20)


def _text(data: bytes | bytearray) -> str:
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _image(path: str, kind: str, data: bytes) -> Answer:
    if len(data) > _LARGEST_IMAGE:
        raise Mistake(f"{path} is an image of over 3.75 MB. Make a smaller copy with bash.")
    image = {"media_type": kind, "data": base64.b64encode(data).decode()}
    return {"text": f"The image {path} is attached.", "image": image}


def _located(original: bytes, number: int, oldText: str, newText: str) -> tuple[int, int, bytes]:
    # `read` shows CRLF as LF, so a line end in the text stands for either, and new ones follow the file.
    old = rb"\r?\n".join(map(re.escape, re.split(rb"\r?\n", oldText.encode())))
    spans = list(islice((m.span(1) for m in re.finditer(rb"(?!(?<=\r)\n)(?=(%s))" % old, original)), 2))
    if len(spans) != 1:
        problem = "is there more than once. Add lines around it" if spans else "is not there. Read the file again"
        raise Mistake(f"The oldText of edit {number} {problem}. Nothing was changed.")
    new = newText.encode()
    if 2 * original.count(b"\r\n") > original.count(b"\n"):
        new = re.sub(rb"\r?\n", b"\r\n", new)
    return (*spans[0], new)


def _files(folder: str) -> list[str]:
    """The files below `folder`, relative to it and sorted, without those that git ignores there."""
    os.scandir(folder).close()
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        listed = b""
    names = {os.fsdecode(name) for name in listed.split(b"\0") if name}
    if not names:  # outside a repository, or in an ignored folder that was asked for by name
        names = set(os.listdir(folder)) - {".git"}
    found = []
    for name in names:
        whole = os.path.join(folder, name)
        if os.path.isfile(whole):
            found.append(name)
        elif os.path.isdir(whole) and not os.path.islink(whole) and os.access(whole, os.R_OK):
            below = _files(whole) if os.path.exists(f"{whole}/.git") else _walk(whole)
            found += [os.path.join(name, inner) for inner in below]
    return sorted(found)


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in names)


def _matches(wanted: re.Pattern[str], name: str) -> Iterator[str]:
    try:
        with _opened(name) as file:
            if b"\0" in file.read(8192):
                return
            file.seek(0)
            for number, line in enumerate(_lines(file), 1):
                if wanted.search(text := _text(line).removesuffix("\n")):
                    cut = " [cut]" if len(text) > _LONGEST_MATCH else ""
                    yield f"{os.path.normpath(name)}:{number}:{text[:_LONGEST_MATCH]}{cut}"
    except (OSError, Mistake):
        return


def _choices(pattern: str) -> list[str]:
    if group := re.search(r"\{([^{}]*)\}", pattern):
        before, after = pattern[: group.start()], pattern[group.end() :]
        return [choice for part in group[1].split(",") for choice in _choices(before + part + after)]
    return [pattern]


def _fits(parts: list[str], steps: list[str]) -> bool:
    if not steps or not parts:
        return not steps and not parts
    if steps[0] == "**":
        return len(steps) == 1 or _fits(parts, steps[1:]) or _fits(parts[1:], steps)
    return fnmatch.fnmatchcase(parts[0], steps[0]) and _fits(parts[1:], steps[1:])


def _listing(lines: Iterable[str], if_none: str) -> Answer:
    shown = list(islice(lines, MOST_MATCHES + 1))
    if len(shown) > MOST_MATCHES:
        shown[-1] = f"[Cut at {MOST_MATCHES}. Narrow the pattern or the path.]"
    return {"text": "\n".join(shown) or if_none}


def main() -> None:
    tools: dict[str, Callable[..., Answer]] = {tool.__name__: tool for tool in (read, write, edit, grep, glob)}
    call = json.load(sys.stdin.buffer)
    try:
        answer = tools[call["tool"]](**call["arguments"])
    except OSError as error:
        answer = {
            "text": f"{error.filename or call['arguments'].get('path')}: {error.strerror}.",
            "error": True,
        }
    except (Mistake, ValueError) as error:
        answer = {"text": str(error), "error": True}
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode("utf-8", "replace"))


if __name__ == "__main__":
    main()
