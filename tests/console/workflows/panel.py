"""A pool whose workers each have an Agent."""

from pydantic import BaseModel

from jr2_trio import pool

from .advise import machine as advise


class Questions(BaseModel):
    texts: list[str]


machine = pool(advise, input=Questions, items=lambda given: given.texts, item_input=lambda t, _: {"text": t}, cap=3)
