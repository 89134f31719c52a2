"""A function that needs a dependency of the Instance and a secret, then a request from the Instance Effector."""

import os

import tiny_dependency  # type: ignore[import-not-found, import-untyped, unused-ignore]
from pydantic import BaseModel

from jr2_trio import Http, Machine, bearer, current_effect, effect, secret


class Note(BaseModel):
    text: str = ""


@effect(secrets=["SALT"])
async def compose() -> str:
    return f"{tiny_dependency.GREETING} {len(current_effect().secret('SALT'))}"


def keep_text(note: Note, text: str) -> None:
    note.text = text


machine = Machine("notify", context=Note)
composing = machine.state("composing")
posting = machine.state("posting")
post = Http("post", "POST", os.environ["API_URL"] + "/notes", auth=bearer(secret("DEPLOY_TOKEN")))

composed = composing.invoke(compose)
composed.on_ok(to=posting, do=keep_text)
composed.on_outcome(to=machine.failure("blank", reason="no text"))
posted = posting.invoke(post)
posted.on_ok(to=machine.final("sent", output=lambda note: {"text": note.text}))
posted.on_outcome(to=machine.failure("unsent", reason="the note was not taken"))
