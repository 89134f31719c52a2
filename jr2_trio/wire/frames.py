"""One item of a feed."""

from dataclasses import dataclass

from .base import Json


@dataclass(frozen=True, slots=True)
class Frame:
    """`event` names the kind of frame, and `data` is plain JSON under its wire names.

    Frames of a run's own feed that are saved have an `id`, which grows, and from which a reader can resume.
    """

    event: str
    data: Json
    id: int | None = None

    @property
    def is_last(self) -> bool:
        """Whether a run's feed has nothing more to say after this frame."""
        return self.event == "gone" or (self.event == "status" and self.data["status"] != "active")
