"""Images and PDFs, as they go to a model."""

from pydantic import BaseModel, ConfigDict

PDF = "application/pdf"


class Media(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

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
