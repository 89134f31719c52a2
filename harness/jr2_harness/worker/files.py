"""The tools `read`, `write` and `edit`. They change no byte that the model did not mean to; `text` says how."""

import base64
import os
import re
import unicodedata
from itertools import islice, pairwise

from .paths import Answer, Mistake, check_new, marked_name, open_regular, resolved
from .text import HEAD, STRAY, Coding, Document, marked

MOST_LINES = 2000
MOST_BYTES = 50 * 1024
_LARGEST_IMAGE = 3_750_000  # 5 MB as base64, the most that Anthropic takes
_LARGEST_CHANGED = 32 * 2**20
_IMAGES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.*\0",
    "image/webp": rb"RIFF....WEBP.*\0",
}
_LINE_IS_CUT = " [The line is cut at 50 KB. Use bash for the rest.]\n"
_HAS_STRAYS = "[Bytes that are not {} are shown like ⟦E9⟧, and written back so. Give its encoding to see them as text.]"
_OWN_NOTE = re.compile(
    r"^\[Lines \d+-\d+\. There is more: read again with offset=\d+\.\]$"
    r"|^\[Bytes that are not \S+ are shown like .*\]$"
    r"|\A\[.* (is empty|has only blank lines here)\.\]\Z"
    rf"|{re.escape(_LINE_IS_CUT)}",
    re.MULTILINE,
)


def read(path: str, offset: int = 1, limit: int = MOST_LINES, encoding: str | None = None) -> Answer:
    with open_regular(path := resolved(path)) as file:
        head = file.read(HEAD)
        if kind := image_type(head):
            return _image(path, kind, head + file.read(_LARGEST_IMAGE))
        coding = Coding(path, head, encoding)
        coding.check_is_text()
        shown: list[str] = []
        notes: dict[str, str] = {}
        number = size = 0
        for number, line in enumerate(coding.lines(file, MOST_BYTES + 1), 1):
            if number < offset:
                continue
            data = marked(line).encode()
            if len(shown) >= min(limit, MOST_LINES) or (shown and size + len(data) > MOST_BYTES):
                notes["more"] = f"[Lines {offset}-{number - 1}. There is more: read again with offset={number}.]"
                break
            if STRAY.search(line):
                notes["strays"] = _HAS_STRAYS.format(coding.codec)
            is_cut = len(data.removesuffix(b"\n")) > MOST_BYTES
            shown.append(data[:MOST_BYTES].decode(errors="ignore") + _LINE_IS_CUT if is_cut else data.decode())
            size += len(data)
    if offset > max(number, 1):
        raise Mistake(f"{coding.name} has {number} lines, so there is no line {offset}.")
    text = "\n".join(["".join(shown), *notes.values()])
    return {"text": text if text.strip() else f"[{coding.name} {'has only blank lines here' if text else 'is empty'}.]"}


def write(path: str, content: str, encoding: str | None = None) -> Answer:
    if is_new := not os.path.exists(path := resolved(path)):
        check_new(path)
    old = b"" if is_new else _whole(path)
    document = Document(path, old, encoding)
    if not is_new and (note := _OWN_NOTE.search(content)) and not _OWN_NOTE.search(document.text):
        raise Mistake(
            f"The content holds a note of the read tool, which is no part of the file: {note[0].strip()} "
            "Nothing was changed. Use edit to change a file that you have not seen whole."
        )
    new = document.replaced([(0, len(document.text), content)])
    if is_new:
        os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
    _store(path, old, new)
    kept = f" It keeps its {document.kept()}; bash can change that." if document.kept() else ""
    return {"text": f"Wrote {len(new)} bytes to {_named(path)}.{kept}"}


def edit(path: str, edits: list[dict[str, str]], encoding: str | None = None) -> Answer:
    old = _whole(path := resolved(path))
    document = Document(path, old, encoding)
    changes = sorted(
        (*_located(document, change["oldText"], number), change["newText"]) for number, change in enumerate(edits, 1)
    )
    if any(before[1] > after[0] for before, after in pairwise(changes)):
        raise Mistake("Two of the edits overlap. Join them into one. Nothing was changed.")
    if (new := document.replaced(changes)) == old:
        raise Mistake("The edits leave the file as it is. To change only its line ends, use bash.")
    _store(path, old, new)
    return {"text": f"Made {len(changes)} edit{'s' * (len(changes) > 1)} in {_named(path)}."}


def image_type(head: bytes) -> str | None:
    return next((kind for kind, magic in _IMAGES.items() if re.match(magic, head, re.DOTALL)), None)


def _image(path: str, kind: str, data: bytes) -> Answer:
    if len(data) > _LARGEST_IMAGE:
        raise Mistake(f"{marked_name(path)} is an image of over 3.75 MB. Make a smaller copy with bash.")
    image = {"media_type": kind, "data": base64.b64encode(data).decode()}
    return {"text": f"The image {marked_name(path)} is attached.", "image": image}


def _named(path: str) -> str:
    link = f", a link to {marked_name(os.path.realpath(path))}" if os.path.islink(path) else ""
    return marked_name(path) + link


def _whole(path: str) -> bytes:
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > _LARGEST_CHANGED:
            raise Mistake(f"{marked_name(path)} is over 32 MB. Change it with bash.")
        return file.read()


def _located(document: Document, old: str, number: int) -> tuple[int, int]:
    spans = list(islice(document.find(old), 2))
    if len(spans) == 1:
        return spans[0]
    if spans:
        problem = "is there more than once. Add lines around it"
    elif _loosely(old) in _loosely(document.text):
        problem = "is not there, but for its spaces or the Unicode form of its letters. Copy it exactly, or use less"
    else:
        problem = "is not there. Read the file again"
    raise Mistake(f"The oldText of edit {number} {problem}. Nothing was changed.")


def _loosely(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).split())


def _store(path: str, old: bytes, new: bytes) -> None:
    """In place, so that links and modes stay. The file grows first, so a full disk leaves it as it was."""
    if new == old and os.path.exists(path):
        return
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        try:
            _write_at(file, new[len(old) :], len(old))
        except OSError:
            os.ftruncate(file, len(old))
            raise
        _write_at(file, new[: len(old)], 0)
        os.ftruncate(file, len(new))
    finally:
        os.close(file)


def _write_at(file: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(file, data, offset)
        data, offset = data[written:], offset + written
