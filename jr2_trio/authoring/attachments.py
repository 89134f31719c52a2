"""Images, PDFs and text files, for a prompt or a tool's result."""

import base64
import io
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator
from pydantic_core import to_json

from jr2_harness.protocol.attachments import PDF, Media, media_type_of
from jr2_trio.wire import limits

from .values import parsed

_TEXT = "text/plain"


class Attachment(BaseModel):
    """A PDF, a PNG, JPEG, GIF or WebP image, or a text file, to show to a model.

    Make one with `read` or `of`. It holds the content, as JSON like any other value, so it can be an input, part of
    a context or of a prompt, or part of what a tool returns.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    type: Literal["attachment"] = "attachment"
    name: str = Field(max_length=255)
    data: str = Field(repr=False)
    """The content, in base64."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The file at `path`. In a Workflow, call this in an `@effect`, like all that reads the disk."""
        with open(path, "rb") as file:
            return cls.of(file.read(limits.ATTACHMENT_BYTES + 1), name=Path(path).name)

    @classmethod
    def of(cls, content: bytes, *, name: str) -> Self:
        """What kind it is comes from the content, and not from the name. Raises `ValueError` for any other kind."""
        return parsed(cls, {"name": name, "data": base64.b64encode(content).decode()})

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.data, validate=True)

    @property
    def media_type(self) -> str:
        return media_type_of(base64.b64decode(self.data[:64])) or _TEXT

    @model_validator(mode="after")
    def _can_be_shown(self) -> Self:
        if not (size := len(self.content)):
            raise ValueError(f"{self.name} is empty")
        if size > limits.ATTACHMENT_BYTES:
            raise ValueError(f"{self.name} is over {limits.ATTACHMENT_BYTES >> 20} MiB. Split it, or make it smaller")
        if self.media_type == _TEXT:
            self._text()
        return self

    def _text(self) -> str:
        try:
            text = io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8-sig").read()
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise ValueError(f"{self.name} is not a PDF, a PNG, JPEG, GIF or WebP image, or UTF-8 text. Convert it")
        return text


Prompt: TypeAlias = str | Attachment | Sequence[str | Attachment]


def is_prompt(value: JsonValue) -> bool:
    """Whether saved JSON is a `Prompt`."""
    return all(
        isinstance(part, str) or _is_attachment(part) for part in (value if isinstance(value, list) else [value])
    )


def parts_of(value: JsonValue) -> list[str | Attachment]:
    """Any saved value as the parts of a prompt. Data becomes JSON text, which names the attachments that were in it."""
    found: list[Attachment] = []

    def named(each: JsonValue) -> JsonValue:
        if _is_attachment(each):
            found.append(parsed(Attachment, each))
            return f"[attached: {found[-1].name}]"
        if isinstance(each, dict):
            return {key: named(item) for key, item in each.items()}
        return [named(item) for item in each] if isinstance(each, list) else each

    if not is_prompt(value):
        return [to_json(named(value)).decode(), *found]
    parts = value if isinstance(value, list) else [value]
    return [part if isinstance(part, str) else parsed(Attachment, part) for part in parts]


def for_a_model(parts: Iterable[str | Attachment]) -> tuple[str, list[Media]]:
    """The text, which holds the text files and names the rest, and the images and PDFs in order."""
    texts, media, size = [], [], 0
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            continue
        size += len(part.data) * 3 // 4 - part.data[-2:].count("=")
        name = json.dumps(part.name, ensure_ascii=False)
        if part.media_type == _TEXT:
            texts.append(f"<document name={name}>\n{part._text()}\n</document>")
        else:
            texts.append(f"[The {'PDF' if part.media_type == PDF else 'image'} {name} is attached.]")
            media.append(Media(media_type=part.media_type, data=part.data, name=part.name))
    if size > limits.ATTACHMENT_BYTES:
        raise ValueError(f"the attachments are over {limits.ATTACHMENT_BYTES >> 20} MiB together. Send fewer at once")
    return "\n\n".join(texts), media


def tool_result_of(value: JsonValue) -> tuple[str, list[Media]]:
    """What a model is shown of a tool's return value. Raises `ValueError` if its attachments cannot be sent."""
    parts = parts_of(value)
    if isinstance(value, list) and all(isinstance(part, str) for part in parts):
        return to_json(value).decode(), []  # a list of strings is data
    return for_a_model(parts)


def _is_attachment(value: JsonValue) -> bool:
    return isinstance(value, dict) and value.get("type") == "attachment" and value.keys() == {"type", "name", "data"}
