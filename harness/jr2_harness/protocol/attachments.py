"""Images and PDFs, as they go to a model."""

import re

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

PDF = "application/pdf"

_FIRST_BYTES = {
    PDF: rb"(\xef\xbb\xbf)?\s*%PDF-",
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def media_type_of(content: bytes) -> str | None:
    """None unless it is a kind that every wire takes."""
    return next((kind for kind, start in _FIRST_BYTES.items() if re.match(start, content, re.DOTALL)), None)


class Media(BaseModel):
    # In a tool's result it comes through the HTTP API, which is in camel case.
    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=to_camel, populate_by_name=True)

    media_type: str
    data: str
    """Base64."""
    name: str = ""

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"

    @property
    def is_pdf(self) -> bool:
        return self.media_type == PDF

    @property
    def filename(self) -> str:
        """For a PDF, which OpenAI refuses under a name that does not say what it is."""
        return self.name if self.name.lower().endswith(".pdf") else f"{self.name or 'document'}.pdf"
