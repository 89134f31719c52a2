"""A pool whose workers each wait at a Gate."""

from pydantic import BaseModel

from jr2_trio import pool

from .review import machine as review


class Titles(BaseModel):
    titles: list[str]


machine = pool(review, input=Titles, items=lambda given: given.titles, item_input=lambda t, _: {"title": t}, cap=3)
