"""A function, a request, a timer, a dispatch and a Gate, round after round."""

from jr2_trio import Dispatch, Http, Machine, bearer, secret

from ._tally import URL, Finish, Note, Order, Tally, call, count, keep_note

post = Http("post", "POST", URL, auth=bearer(secret("SOAK_TOKEN")), request=lambda label: {"text": label}, timeout="2m")
delegate = Dispatch("delegate", workflow="leaf", wait=True, timeout="1h")

machine = Machine("errand", context=Tally, input=Order)
calling = machine.state("calling")
posting = machine.state("posting")
pausing = machine.state("pausing")
delegating = machine.state("delegating")
waiting = machine.state("waiting")
done = machine.final("done", output=lambda tally: tally)

count(calling.invoke(call, input=lambda tally: tally.label("function")), "function", to=posting)
count(posting.invoke(post, input=lambda tally: tally.label("http")), "http", to=pausing)
pausing.after(0.1, to=delegating)
count(delegating.invoke(delegate, input=lambda tally: {"name": tally.label("dispatch")}), "dispatch", to=waiting)
waiting.gate()
waiting.on(Note, to=calling, do=keep_note)
waiting.on(Finish, to=done)
