"""The `effect` frames that an Effect's actor puts on its run's feed."""

from typing import Literal

from .host import Host, Row

Stage = Literal["started", "output", "aborted"]


def effect_frame(slot: str, id: str, stage: Stage, text: str) -> Row:
    return {"kind": "effect", "slot": slot, "effect": id, "stage": stage, "text": text}


def show(host: Host, slot: str, stage: Stage, text: str) -> None:
    host.show("effect", effect_frame(slot, host.id, stage, text))
