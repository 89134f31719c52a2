"""The tools `grep` and `glob`. An answer ends with a note of whatever it did not look at, or may have misread."""

import fnmatch
import os
import re
import subprocess
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice

from .files import image_type
from .paths import Answer, Mistake, marked_name, open_regular, resolved
from .text import HEAD, STRAY, Coding, marked

MOST_MATCHES = 200
_LONGEST_MATCH = 500
_LONGEST_LINE = 32 * 2**20
_MOST_CHOICES = 1000
_MOST_NAMED = 5
_WILDCARD = re.compile(r"[*?\[]")
_OTHER_DIALECTS = {
    r"\\[|<>(){}+]": "The pattern is Python's: a backslash makes | ( ) { } + < > literal, and \\b is a word's edge.",
    r"\n|\\[nr]": "Each line is matched alone, without its line end.",
}


class _Search:
    """The files of one call, and what was passed over."""

    def __init__(self) -> None:
        self._gaps: dict[str, dict[str, None]] = {}
        self._has_asked_git = False

    def gap(self, kind: str, path: str) -> None:
        self._gaps.setdefault(kind, {})[marked_name(path)] = None

    def files(self, folder: str) -> list[str]:
        """All that is no folder below `folder`, relative to it and sorted, without what git ignores there."""
        os.scandir(folder).close()
        names = self._known_to_git(folder)
        # Outside a repository, or in an ignored folder that was asked for by name.
        return sorted(self._below(folder, names or set(os.listdir(folder)) - {".git"}))

    def _known_to_git(self, folder: str) -> set[str]:
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        try:
            git = subprocess.run(command, cwd=folder, capture_output=True, check=True, env=os.environ | {"LC_ALL": "C"})
        except (OSError, subprocess.CalledProcessError):
            return set()
        for closed in re.findall(r"could not open directory '(.*)/'", os.fsdecode(git.stderr)):
            self.gap("Could not be read", closed)
        self._has_asked_git |= bool(git.stdout)
        return {os.fsdecode(name).removesuffix("/") for name in git.stdout.split(b"\0") if name not in (b"", b"./")}

    def _below(self, folder: str, names: Iterable[str]) -> Iterator[str]:
        waiting = list(names)
        while waiting:
            whole = os.path.join(folder, name := waiting.pop())
            try:
                os.lstat(whole)
                if not os.path.isdir(whole):
                    yield name
                elif os.path.islink(whole):
                    self.gap("Links to folders, which were not followed", whole)
                elif os.path.exists(f"{whole}/.git"):
                    yield from (f"{name}/{inner}" for inner in self.files(whole))
                else:
                    waiting += [f"{name}/{inner}" for inner in os.listdir(whole)]
            except (FileNotFoundError, NotADirectoryError):  # git still lists a file that was deleted
                continue
            except OSError:
                self.gap("Could not be read", whole)

    def answer(self, lines: Iterable[str], if_none: str) -> Answer:
        shown = list(islice(lines, MOST_MATCHES + 1))
        if len(shown) > MOST_MATCHES:
            shown[-1] = f"[Cut at {MOST_MATCHES}. Narrow the pattern or the path.]"
        elif not shown:
            shown = [if_none + " What git ignores was skipped: name its folder to look there." * self._has_asked_git]
        for kind, names in self._gaps.items():
            more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            shown.append(f"[{kind}: {', '.join(islice(names, _MOST_NAMED))}{more}.]")
        return {"text": "\n".join(shown)}


def grep(pattern: str, path: str = ".", encoding: str | None = None) -> Answer:
    wanted, search = _compiled(pattern), _Search()
    Coding(path, b"", encoding)  # an unknown encoding is the call's mistake, and no file's

    def in_folder() -> Iterator[str]:
        for name in search.files(path):
            try:
                yield from _matches(wanted, os.path.join(path, name), encoding, search, is_named=False)
            except (OSError, Mistake):
                search.gap("Could not be read", os.path.join(path, name))

    is_folder = os.path.isdir(path := resolved(path))
    hints = [hint for sign, hint in _OTHER_DIALECTS.items() if re.search(sign, pattern)]
    matches = in_folder() if is_folder else _matches(wanted, path, encoding, search, is_named=True)
    return search.answer(matches, " ".join(["No line matches.", *hints]))


def _compiled(pattern: str) -> re.Pattern[str]:
    if re.search(r"\[:[a-z]+:\].*\]", pattern):
        raise Mistake("The pattern is Python's, which has no [:class:]. Use \\s, \\d, \\w or a range.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise Mistake(f"The pattern is not a regular expression: {error}.") from None


def _matches(
    wanted: re.Pattern[str], path: str, encoding: str | None, search: _Search, *, is_named: bool
) -> Iterator[str]:
    with open_regular(path) as file:
        coding = Coding(path, head := file.read(HEAD), encoding)
        if not is_named and image_type(head):
            return
        if coding.is_binary:
            search.gap("Binary or UTF-16, and searched as UTF-8; give an encoding if it is text", path)
        for number, line in enumerate(coding.lines(file, _LONGEST_LINE), 1):
            if len(line := line.removesuffix("\n")) == _LONGEST_LINE:
                search.gap("Only the first 32 MB of a longer line were searched", path)
            found = wanted.search(line)
            if not line.isascii() and not coding.is_binary:
                if STRAY.search(line):
                    search.gap(f"Not {coding.codec}, so only ASCII is sure to match; give an encoding", path)
                found = found or wanted.search(marked(unicodedata.normalize("NFC", line)))
            if found and coding.is_binary and not is_named:
                yield f"{coding.name}:{number}:[A binary file matches.]"
                return
            if found:
                yield f"{coding.name}:{number}:{_around(line, found.start())}"


def _around(line: str, match: int) -> str:
    start = max(0, min(match - _LONGEST_MATCH // 4, len(line) - _LONGEST_MATCH))
    shown = marked(line[start : start + _LONGEST_MATCH]).replace("\0", "⟦00⟧")
    return "[cut] " * (start > 0) + shown + " [cut]" * (start + _LONGEST_MATCH < len(line))


def glob(pattern: str, path: str = ".") -> Answer:
    os.scandir(path := resolved(path)).close()
    search = _Search()
    patterns: dict[str, list[list[str]]] = {}
    for choice in _choices(pattern):
        folder, steps = _rooted(choice, path)
        patterns.setdefault(folder, []).append(steps)
    found = {
        marked_name(os.path.join(folder, name))
        for folder, choices in patterns.items()
        if os.path.isdir(folder)
        for name in search.files(folder)
        if any(_fits(_composed(name).split("/"), steps) for steps in choices)
    }
    return search.answer(sorted(found), "No file matches. Folders are not listed.")


def _choices(pattern: str) -> set[str]:
    """The pattern as it is, since a name may hold braces, and with each choice that its braces give."""
    choices, waiting = {pattern}, [pattern]
    while waiting:
        if group := re.search(r"\{([^{}]*)\}", open_one := waiting.pop()):
            made = {open_one[: group.start()] + part + open_one[group.end() :] for part in group[1].split(",")}
            waiting += made - choices
            choices |= made
        if len(choices) > _MOST_CHOICES:
            raise Mistake("The pattern's braces give too many choices.")
    return choices


def _rooted(pattern: str, folder: str) -> tuple[str, list[str]]:
    """The folder that the pattern's first steps name outright, and the steps that are left."""
    if "/" not in pattern:
        pattern = f"**/{pattern}"
    elif pattern.startswith(("~", "$")):
        first, _, rest = pattern.partition("/")
        pattern = f"{resolved(first)}/{rest}"
    pattern = re.sub(r"(^|/)\*\*(?=[^/*])", r"\1**/*", pattern + "**" * pattern.endswith("/"))
    steps = [step for step in _composed(pattern).split("/") if step not in ("", ".")] or ["**"]
    folder = "/" if pattern.startswith("/") else folder
    while len(steps) > 1 and not _WILDCARD.search(steps[0]):
        folder = resolved(os.path.join(folder, steps.pop(0)))
    return folder, steps


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _fits(parts: list[str], steps: list[str]) -> bool:
    if not steps or not parts:
        return not steps and not parts
    if steps[0] == "**":
        return len(steps) == 1 or _fits(parts, steps[1:]) or _fits(parts[1:], steps)
    # Web frameworks name files like `[id].tsx`, so a bracket may stand for itself.
    forms = (steps[0], steps[0].replace("[", "[[]"))
    return any(fnmatch.fnmatchcase(parts[0], form) for form in forms) and _fits(parts[1:], steps[1:])
