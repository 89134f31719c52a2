"""An Ask from end to end, with attachments."""

import base64
import json

from jr2_trio.testing.model import Reply

SCAN = {"type": "attachment", "name": "scan.png", "data": base64.b64encode(b"\x89PNG\r\n\x1a\nscan").decode()}
ANSWER = Reply.pick("answer", value={"type": "bill", "total": 12})


def ask(jr2, model, *lines):
    first = len(model.requests)
    model.add(*lines)
    run = jr2.wait_ended(jr2.start_run("invoices", {"scan": SCAN}))
    return run, model.requests[first:]


def test_an_ask_sees_its_prompts_image_and_its_tools_pdf_and_is_held_to_its_type(jr2, model):
    wrong = Reply.pick("answer", value={"type": "bill", "total": 0})
    run, requests = ask(jr2, model, Reply.call("fetch_order", number=7), wrong, "It is 12.", ANSWER)
    assert (run["status"], run["output"]) == ("done", {"type": "bill", "total": 12})
    assert requests[0].prompt == 'Is it due?\n\n[The image "scan.png" is attached.]'
    assert requests[1].results[0].startswith('{"number":7,"pdf":"[attached: order.pdf]"}')
    assert "greater than 0" in requests[2].results[1]
    last = json.dumps(requests[3].body)
    assert (last.count(SCAN["data"]), last.count(base64.b64encode(b"%PDF-order").decode())) == (1, 1)
    brief, whole = (jr2.cli("status", run["runId"], *flags).stdout for flags in ([], ["--json"]))
    assert json.loads(brief)["context"]["scan"] == {"type": "attachment", "name": "scan.png", "bytes": 12}
    assert json.loads(whole)["context"]["scan"] == SCAN
    assert "It is 12." in jr2.cli("logs", run["runId"], "--conversation").stdout


def test_a_wait_for_the_provider_is_on_the_feed(jr2, model):
    run, _ = ask(jr2, model, Reply.error(529, "Overloaded"), ANSWER)
    with jr2.feed(f"/runs/{run['runId']}/events", last_event_id="0") as frames:
        [retry] = [frame.json() for frame in frames if frame.event == "retry"]
    assert "HTTP 529: Overloaded. Trying again in" in retry["reason"]


def test_an_ask_is_held_to_the_runs_budget_and_fails_with_the_reason(jr2, model):
    run, requests = ask(jr2, model, Reply("Hm.", input_tokens=0, output_tokens=300_000))
    assert (run["status"], len(requests)) == ("failed", 1)
    assert run["output"]["reason"].startswith("budget")


def test_an_attachment_that_no_model_can_read_is_refused_at_the_door(jr2):
    refused = jr2.http.post("/workflows/invoices/runs", json={"scan": SCAN | {"data": "AAAA"}})
    assert (refused.status_code, "scan.png is not a PDF" in refused.json()["error"]) == (400, True)
