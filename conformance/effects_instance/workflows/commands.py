from pydantic import BaseModel

from jr2_trio import Command, Http, WorkspaceLost, arg, file, secret, workspace

from ._choice import SERVER, choice_of


class Where(BaseModel):
    repo: str


body = choice_of(
    "commands",
    Command("plain", ["sh", "-c", arg("script")]),
    Command("trusted", ["sh", "-c", arg("script")], env={"KEY": secret("CANARY")}),
    Http("upload", "PUT", SERVER, body=file(arg("path"), segments=[arg("path")])),
)
body.on(WorkspaceLost, to=body.failure("lost", reason="the Workspace was lost"))

machine = workspace(body, input=Where, repos={"app": lambda where: where.repo})
