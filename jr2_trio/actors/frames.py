"""The `effect` frames that an Effect's actor puts on its run's feed."""

from collections.abc import Callable
from typing import Literal

from .host import Host, Row

Stage = Literal["started", "output", "aborted"]
MOST_STREAMED = 2**18
"""How many characters of one command's output go on the feed."""


def effect_frame(slot: str, id: str, stage: Stage, text: str) -> Row:
    return {"kind": "effect", "slot": slot, "effect": id, "stage": stage, "text": text}


def show(host: Host, slot: str, stage: Stage, text: str) -> None:
    host.show("effect", effect_frame(slot, host.id, stage, text))


def output_streamer(host: Host, slot: str) -> Callable[[str], None]:
    room = MOST_STREAMED

    def stream(text: str) -> None:
        nonlocal room
        if room >= 0:
            cut = "\n[further output is not streamed]\n" if len(text) > room else ""
            show(host, slot, "output", text[:room] + cut)
            room -= len(text)

    return stream
