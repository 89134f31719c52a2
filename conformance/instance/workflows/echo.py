"""Ends at once, with its input as its output."""

from pydantic import BaseModel

from jr2_trio import Machine


class Message(BaseModel):
    text: str
    times: int = 1


machine = Machine("echo", context=Message, input=Message)
machine.final("done", output=lambda message: {"text": message.text * message.times})
