from pydantic import BaseModel

from jr2_trio import Dispatch, Http, bearer, secret

from ._choice import SERVER, choice_of


class Posted(BaseModel):
    id: int


peer = {"url": SERVER, "token": secret("PEER")}

machine = choice_of(
    "calls",
    Http("post", "POST", SERVER, auth=bearer(secret("CANARY")), response=Posted, timeout="5m"),
    Http("get", "GET", SERVER, idempotent=True, timeout="5m"),
    Dispatch("foreign", workflow="double", wait=True, target=peer),
)
