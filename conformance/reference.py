"""The HTTP API's shapes, as JSON Schemas written from jr2 0.5.1's reference, not from our own models.

Every answer and frame that a test receives is checked here. There may be fields and kinds of frame that the
reference lacks, except in what the open band tells of runs, where one more could be a leak.
"""

import re
from functools import cache

from jsonschema import Draft202012Validator

ANY = {}
TEXT = {"type": "string"}
NUMBER = {"type": "number"}
FLAG = {"type": "boolean"}
TRUE = {"const": True}
OBJECT = {"type": "object"}
NULL = {"type": "null"}
TIME = {"type": "string", "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$"}


def fields(**shapes):
    """An object. A name that ends in `_` is optional."""
    return {
        "type": "object",
        "properties": {name.rstrip("_"): shape for name, shape in shapes.items()},
        "required": [name for name in shapes if not name.endswith("_")],
    }


def only(**shapes):
    return {**fields(**shapes), "additionalProperties": False}


def many(shape):
    return {"type": "array", "items": shape}


def one_of(*words):
    return {"enum": list(words)}


def either(*shapes):
    return {"anyOf": list(shapes)}


def named(name):
    return {"$ref": f"#/$defs/{name}"}


TEXTS = many(TEXT)
ORIGIN = one_of("file", "runtime")
PARTY = one_of("agent", "gate")
STATUS = one_of("active", "done", "failed", "error", "cancelled", "drifted", "lost")
WAIT = {"child": TEXT, "on": one_of("node", "quota"), "message": TEXT, "since": TIME}

EFFECT = either(
    fields(kind=one_of("command"), argv=TEXTS, timeoutMs=NUMBER, slot_=TEXT, secrets_=TEXTS, pin_=TRUE),
    fields(
        kind=one_of("http"),
        method=TEXT,
        target=TEXT,
        secrets=TEXTS,
        timeoutMs=NUMBER,
        idempotent=FLAG,
        file_=TRUE,
    ),
    fields(kind=one_of("push"), sign=FLAG, squash=FLAG, force=FLAG, pin=FLAG, timeoutMs=NUMBER, slot_=TEXT),
    fields(kind=one_of("dispatch"), workflow=TEXT, wait=FLAG, target_=TEXT, timeoutMs=NUMBER),
    fields(kind=one_of("function")),
)
RECURSIVE = {
    "RunChild": only(id=TEXT, src=TEXT, status=TEXT, value=ANY, children=many(named("RunChild"))),
    "MachineStateDoc": fields(
        id=TEXT,
        key=TEXT,
        type=one_of("atomic", "compound", "parallel", "final", "history"),
        initial_=TEXT,
        invoke=many(fields(id=TEXT, src=TEXT, effect_=EFFECT, fail_=TRUE)),
        tags=TEXTS,
        description_=TEXT,
        states=many(named("MachineStateDoc")),
        children=many(
            fields(
                src=TEXT,
                label=TEXT,
                via=one_of("invoke", "spawn"),
                machine_=named("MachineBodyDoc"),
                recursive_=TRUE,
            )
        ),
        opaqueActions_=FLAG,
    ),
    "MachineBodyDoc": fields(
        id=TEXT,
        root=named("MachineStateDoc"),
        transitions=many(
            fields(
                source=TEXT,
                targets=TEXTS,
                event=TEXT,
                label=TEXT,
                guard_=TEXT,
                description_=TEXT,
                kind=one_of("event", "always", "after", "done", "error"),
            )
        ),
        events=many(fields(name=TEXT, description_=TEXT, audience_=one_of("agent", "external", "any"), input=ANY)),
        seats=many(fields(state=TEXT, party=PARTY, agent_=TEXT, names=TEXTS)),
        warnings=TEXTS,
    ),
}
MACHINE_DOC = {
    **named("MachineBodyDoc"),
    **fields(workflow=TEXT, opaqueStates_=TEXTS, chartsNotDrawn_=many(fields(path=TEXT, src=TEXT, reason=TEXT))),
}
OBSERVATION = only(
    runId=TEXT,
    workflow=TEXT,
    status=STATUS,
    value=ANY,
    children=many(named("RunChild")),
    bound_=TRUE,
    chartHashes_=TEXTS,
    dispatchedBy_=only(run=TEXT, slot=TEXT, depth=NUMBER, instance_=TEXT),
    dispatched_=many(only(slot=TEXT, run=TEXT)),
)
RUN_STATUS = fields(
    runId=TEXT,
    workflow=TEXT,
    instanceId=TEXT,
    dispatchedBy_=fields(run=TEXT, slot=TEXT, effect=TEXT, depth=NUMBER, instance_=TEXT),
    status=STATUS,
    value=ANY,
    context=ANY,
    children=many(named("RunChild")),
    waiting=many(fields(**WAIT)),
    held=many(fields(agent=TEXT, pick=TEXT, since=TIME)),
    fault_=TEXT,
    reason_=TEXT,
    assembly_=TEXT,
    bound_=TRUE,
    chartHashes_=TEXTS,
    output_=ANY,
    dispatched_=many(fields(slot=TEXT, run=TEXT, at=TIME)),
)
GATE = fields(
    gate=TEXT,
    path=TEXTS,
    accepts=many(fields(name=TEXT, description_=TEXT, input=ANY)),
    acceptsNow=TEXTS,
    meta_=OBJECT,
)
LISTING = fields(
    name=TEXT,
    origin=one_of("machine", "file", "runtime"),
    wrapper_=fields(body=TEXT, oneShot=FLAG, charts=many(fields(name=TEXT, origin=ORIGIN, unrunnable_=TEXT))),
    unrunnable_=TEXT,
)
HELD = many(fields(hash=TEXT, kitVersion=TEXT, runs=TEXTS))
ASSEMBLY = fields(kitVersion=TEXT, current=either(fields(hash=TEXT, kitVersion=TEXT, workflows=TEXTS), NULL), held=HELD)
REPO_NODE = fields(
    node=TEXT,
    present=FLAG,
    synced=FLAG,
    attempted_=one_of("Probe", "Clone", "Fetch"),
    lastAttempt_=TIME,
    lastFetched_=TIME,
    lastError_=TEXT,
)
REPO = fields(key=TEXT, url=TEXT, identity_=TEXT, bound=FLAG, lastAttached_=TIME, nodes=many(REPO_NODE))
SURFACE = fields(
    instanceId=TEXT,
    runId=TEXT,
    sandbox_=TEXT,
    menu=many(fields(name=TEXT, description_=TEXT, input=ANY, semantics=one_of("ack", "poll"), briefing_=TEXT)),
    allowed=TEXTS,
)
RECEIPT = fields(
    outstanding_=TRUE,
    since_=TIME,
    answered_=TRUE,
    straightBack_=TRUE,
    answer_=either(
        fields(kind=one_of("event"), event=TEXT, sender_=fields(party=PARTY, id=TEXT), payload=OBJECT),
        fields(kind=one_of("output"), actor=TEXT, output=ANY),
        fields(kind=one_of("answer"), value=ANY),
    ),
    stopped_=TRUE,
    delivered=TRUE,
    event=TEXT,
    moved=FLAG,
    turnComplete=FLAG,
    allowed=TEXTS,
    deliveryId=TEXT,
)
OK = fields(ok=TRUE)
ERROR = fields(error=TEXT)
REPORT = fields(error=TEXT, report=TEXTS)
KEPT = fields(name=TEXT, origin=ORIGIN, hash=TEXT)
STARTS = {
    201: only(runId=TEXT, instanceId=TEXT, unread_=many(TEXT)),
    200: fields(runId=TEXT, instanceId=TEXT, existing=TRUE),
    422: REPORT,
}
FEED = {}

# Each route's band, and the shape of each answer that is more than an ERROR.
ROUTES = {
    "GET /healthz": ("open", {200: fields(ok=TRUE, version=TEXT, hash_=TEXT)}),
    "GET /readyz": ("open", {200: fields(ready=TRUE)}),
    "GET /workflows": ("open", {200: many(LISTING)}),
    "GET /assembly": ("open", {200: ASSEMBLY}),
    "GET /workflows/:wrapper/chart-schema": ("open", {200: OBJECT}),
    "GET /workflows/:name/runs/:runId/machine": ("open", {200: MACHINE_DOC}),
    "GET /workflows/:name": ("open", {200: fields(name=TEXT, machineId=TEXT, input=either(OBJECT, NULL))}),
    "GET /workflows/:name/machine": ("open", {200: MACHINE_DOC}),
    "GET /workflows/:name/runs": ("open", {200: many(OBSERVATION)}),
    "GET /workflows/:name/events": ("open", FEED),
    "GET /workflows/:name/runs/:runId/events": ("open", FEED),
    "GET /agents/:instanceId/surface": ("authenticated", {200: SURFACE}),
    "POST /agents/:instanceId/events": (
        "authenticated",
        {200: RECEIPT, 409: fields(refused=one_of("outstanding"), outstanding_=ANY, allowed=TEXTS)},
    ),
    "GET /agents/:instanceId/deliveries/:deliveryId": ("authenticated", {200: RECEIPT}),
    "POST /sandboxes/:name/fetch": (
        "authenticated",
        {200: either(fields(fetched=TIME), fields(stale=TEXT, asOf=either(TIME, NULL)))},
    ),
    "PUT /workflows/:wrapper/charts/:name": ("instance", {201: KEPT, 200: KEPT}),
    "DELETE /workflows/:wrapper/charts/:name": ("instance", {204: None}),
    "POST /workflows/:wrapper/charts/:name/runs": ("instance", STARTS),
    "POST /workflows/:name/runs": ("instance", STARTS),
    "GET /runs": ("instance", {200: many(RUN_STATUS)}),
    "GET /repos": ("instance", {200: fields(dataPlane=FLAG, repos=many(REPO))}),
    "GET /runs/resolve": ("instance", {200: fields(prefix=TEXT, runIds=TEXTS, truncated=FLAG)}),
    "GET /runs/:runId": ("instance", {200: {"allOf": [RUN_STATUS, fields(gates=many(GATE))]}}),
    "POST /runs/:runId/gates/:gate/events": (
        "instance",
        {200: OK, 409: fields(error=TEXT, acceptsNow=TEXTS)},
    ),
    "GET /runs/:runId/events": ("instance", FEED),
    "POST /runs/:runId/events": ("instance", {200: OK}),
    "PUT /assembly": (
        "publish",
        {200: fields(hash=TEXT, kitVersion=TEXT, workflows=TEXTS, held=HELD, collected=TEXTS), 422: REPORT},
    ),
}

FRAMES = {
    "GET /workflows/:name/events": {
        "runs": many(OBSERVATION),
        "status": OBSERVATION,
        "emit": only(runId=TEXT, type=TEXT),
        "retry": only(runId=TEXT, child=TEXT, attempt=NUMBER),
        "gone": only(runId=TEXT),
    },
    "GET /workflows/:name/runs/:runId/events": {
        "status": OBSERVATION,
        "emit": only(type=TEXT),
        "retry": only(child=TEXT, attempt=NUMBER),
    },
    "GET /runs/:runId/events": {
        "status": {**RUN_STATUS, "not": {"required": ["gates"]}},
        "emit": fields(type=TEXT),
        "retry": fields(kind=one_of("retry"), child=TEXT, attempt=NUMBER, reason=TEXT),
        "gone": fields(runId=TEXT),
        "admission": fields(kind=one_of("admission"), agent=TEXT, endpoint=TEXT, prompt=TEXT),
        "pick": fields(kind=one_of("pick"), agent=TEXT, endpoint=TEXT, event=TEXT, payload_=OBJECT),
        "placing": fields(kind=one_of("placing"), **WAIT),
        "placed": fields(kind=one_of("placed"), child=TEXT, since=TIME, after=NUMBER),
        "child-error": fields(kind=one_of("child-error"), agent=TEXT, pick=TEXT, child=TEXT, error=TEXT),
        "effect": fields(
            kind=one_of("effect"),
            slot=TEXT,
            effect=TEXT,
            stage=one_of("started", "output", "settled", "aborted"),
            text_=TEXT,
            output_=ANY,
        ),
    },
}


@cache
def route_of(method, path):
    """The reference's route for a request; None for one that this project adds."""
    asked = f"{method} {path.partition('?')[0]}"
    return next((route for route in ROUTES if re.fullmatch(re.sub(r":\w+", "[^/]+", route), asked)), None)


def check(value, shape):
    Draft202012Validator({**shape, "$defs": RECURSIVE}).validate(value)


def check_answer(answer):
    route = route_of(answer.request.method, answer.request.url.raw_path.decode())
    shapes = ROUTES[route][1] if route else {}
    if answer.is_success and (not shapes or "text/html" in answer.request.headers.get("accept", "")):
        return
    answer.read()
    assert answer.status_code in shapes or answer.is_error, f"{route} never answers {answer.status_code}"
    shape = shapes.get(answer.status_code, ERROR)
    if shape is None or answer.request.method == "HEAD":
        assert answer.content == b""
    else:
        assert answer.headers["content-type"].startswith("application/json"), answer.text
        check(answer.json(), shape)


def check_frame(path, frame):
    assert "\n" not in frame.data
    route = route_of("GET", path)
    if frame.event in FRAMES[route] or ROUTES[route][0] == "open":
        check(frame.json(), FRAMES[route][frame.event])
    return frame
