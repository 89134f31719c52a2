"""Commands in a Workspace, one after another, beside an open Gate. With no network, they count in a file."""

from pydantic import Field

from jr2_trio import Command, Machine, WorkspaceLost, arg, workspace

from ._tally import Finish, Note, Order, Tally, count, keep_note


class Build(Tally):
    calls: list[str] = Field(default_factory=list)


append = Command("append", ["sh", "-c", 'echo "$0" >> calls; sleep 0.2', arg("label")])
read = Command("read", ["sh", "-c", "touch calls; cat calls"], tail=2**20, idempotent=True)

body = Machine("build", context=Build)
working = body.state("working")
appending = working.state("appending")
between = working.state("between")
reading = body.state("reading")
rereading = body.state("rereading")
done = body.final("done", output=lambda build: build)

body.on(WorkspaceLost, to=body.failure("lost", reason="the Workspace was lost"))
working.gate()
working.on(Note, do=keep_note)
working.on(Finish, to=reading)
count(appending.invoke(append, input=lambda build: {"label": build.label("command")}), "command", to=between)
between.after(0.02, to=appending)

calls = reading.invoke(read)
calls.on_ok(to=done, do=lambda build, exited: build.calls.extend(exited.tail.split()))
calls.on_outcome(to=rereading)
calls.on_error(to=rereading)
rereading.after(0.1, to=reading)

machine = workspace(body, input=Order, repos={"app": lambda order: order.repo})
