"""What is kept of a command's output, and what is shown of it as it comes."""

import codecs
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress

from jr2_harness.worker.files import MOST_BYTES, MOST_LINES

_LARGEST_SPILL = 64 * 2**20


class OutputCapture:
    """Keeps the tail. Once there is more than the tail, the output also goes to a file in `folder`."""

    def __init__(self, folder: str | None, show: Callable[[str], None]) -> None:
        self._folder = folder
        self._show = show
        self._tail = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._size = 0
        self._spill: tuple[int, str] | None = None
        self._spilled = 0
        self._closed = False

    def add(self, data: bytes) -> None:
        if self._closed:
            return
        if text := self._decoder.decode(data):
            self._show(text)
        is_whole = self._size == len(self._tail)
        self._size += len(data)
        self._tail += data
        with suppress(OSError):  # a full disk costs only the copy
            if self._spill is None and is_whole and (self._size > MOST_BYTES or self._tail.count(b"\n") > MOST_LINES):
                self._spill = tempfile.mkstemp(prefix="jr2-bash-", suffix=".log", dir=self._folder)
                data = bytes(self._tail)
            if self._spill is not None and self._spilled + len(data) == self._size <= _LARGEST_SPILL:
                self._spilled += os.write(self._spill[0], data)
        del self._tail[:-MOST_BYTES]

    def close(self) -> None:
        if self._spill is not None and not self._closed:
            os.close(self._spill[0])
        self._closed = True

    def text(self) -> str:
        tail = b"".join(bytes(self._tail).splitlines(keepends=True)[-MOST_LINES:])
        text = tail.decode(errors="replace")
        if len(tail) == self._size:
            return text
        part = "All of it is" if self._spilled == self._size else f"The first {self._spilled} bytes are"
        where = f" {part} in {self._spill[1]}." if self._spill else ""
        return f"[This is the end of {self._size} bytes of output.{where}]\n{text}"
