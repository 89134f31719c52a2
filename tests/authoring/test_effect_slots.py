from datetime import date

import pytest
from pydantic import BaseModel, Field

from jr2_trio import OPEN, Command, Dispatch, Http, LoadError, Retry, arg, basic, bearer, effect, file, secret
from jr2_trio.outcomes import Exited, Response, Returned

TOKEN = secret("TOKEN")
URL = "https://example.test/hook"


class Ticket(BaseModel):
    id: int = Field(alias="ID")
    due: date | None = date(2030, 1, 1)


def two(a: int, b: int): ...
def plain(): ...
def opaque(thing: LoadError): ...


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Command("c", "make test"), "argv is a list"),
        (lambda: Command("c", []), "argv is a list"),
        (lambda: Command("c", ["curl", f"-u{TOKEN}"]), "cannot go in argv"),
        (lambda: Command("c", ["x"], env={"A": "literal"}), "must be secret"),
        (lambda: Command("c", ["x"], env={"PATH": TOKEN}), "sets PATH itself"),
        (lambda: Command("c", ["x"], pin=True), "pin needs env"),
        (lambda: Command("c", ["x"], timeout=0), "more than 0"),
        (lambda: Command("c", ["x"], timeout="soon"), "not a duration"),
        (lambda: secret(".hidden"), "no dot first"),
        (lambda: Http("h", "FETCH", URL), "the method is one of"),
        (lambda: Http("h", "GET", "ftp://example.test"), "must start with http"),
        (lambda: Http("h", "GET", "https://u:p@example.test"), "user or password"),
        (lambda: Http("h", "GET", f"https://{TOKEN}.example.test"), "literal host"),
        (lambda: Http("h", "GET", f"{URL}?key={TOKEN}"), "not its query"),
        (lambda: Http("h", "GET", f"{URL}/{secret(OPEN)}"), "cannot be Open"),
        (lambda: Http("h", "GET", URL, headers={"Host": "a"}), "sets the host header"),
        (lambda: Http("h", "GET", URL, headers={"proxy-x": "a"}), "sets the proxy-x header"),
        (lambda: Http("h", "GET", URL, headers={"x": "a\r\ny: b"}), "control character"),
        (lambda: Http("h", "GET", URL, headers={"Authorization": "a"}, auth=bearer(TOKEN)), "not both"),
        (lambda: bearer("pasted-value"), "given as secret"),
        (lambda: Http("h", "GET", URL, body=file("a")), "POST, PUT or PATCH"),
        (lambda: Http("h", "PUT", URL, body=file("a"), request=dict), "not both"),
        (
            lambda: Http("h", "PUT", URL, body=file("a", content_type="a/b"), headers={"content-type": "a/b"}),
            "not both",
        ),
        (lambda: Dispatch("d", workflow="Deploy Now"), "a Workflow's name"),
        (lambda: Dispatch("d", workflow="w", target={"url": URL, "token": TOKEN}), "origin alone"),
        (lambda: Dispatch("d", workflow="w", target={"url": URL, "token": "value"}), "token is secret"),
        (lambda: effect(two), "one positional parameter"),
        (lambda: effect(opaque), "saved as JSON"),
        (lambda: effect("30s"), "options are keywords"),
        (lambda: effect(retry=Retry())(plain), "needs idempotent=True"),
        (lambda: Retry(attempts=0), "1 or more"),
    ],
)
def test_a_mistake_in_a_slot_is_refused_at_the_line_that_made_it(make, message):
    with pytest.raises(LoadError, match=rf"{message}.*test_effect_slots.py:\d+"):
        make()


def test_each_arg_is_exactly_one_argument():
    command = Command("c", ["pytest", arg("path")])
    assert command.encode_input({"path": "a b; c"}) == {"argv": ["pytest", "a b; c"]}
    assert command.doc() == {"kind": "command", "argv": ["pytest", "<path>"], "timeoutMs": 600_000}
    for bad in None, {"path": 3}, {"path": "a\0"}:
        with pytest.raises(ValueError, match="'path'"):
            command.encode_input(bad)


def test_a_pin_is_a_full_commit_id():
    with pytest.raises(ValueError, match="full commit id"):
        Command("c", ["x"], env={"T": TOKEN}, pin=True).encode_input({"sha": "--upload-pack=x"})


def test_without_request_the_input_is_the_body_or_the_query():
    assert Http("h", "POST", URL).encode_input({"a": None})["text"] == '{"a":null}'
    query = Http("h", "GET", URL).encode_input({"tag": ["a", 2], "open": True, "skip": None})["query"]
    assert query == [["tag", "a"], ["tag", "2"], ["open", "true"]]


@pytest.mark.parametrize("parts", [{"headers": {}}, {"json": 1, "text": "a"}, {"path": "a/b"}, {"query": {"a": {}}}])
def test_request_can_give_only_a_path_a_query_and_one_body(parts):
    with pytest.raises(ValueError, match=r"request|query"):
        Http("h", "POST", URL, request=lambda _: parts).encode_input(None)


def test_a_response_is_ok_only_if_it_is_whole_and_fits():
    slot = Http("h", "GET", URL, response=Ticket)

    def read(**fields):
        return slot.decode_outcome(Response(**{"status": 200, "body": '{"ID": 7}', **fields}).wire())

    assert (read().ok, read().parsed.id) == (True, 7)
    assert not any(each.ok for each in (read(status=404), read(truncated=True), read(body="<html>")))
    assert "ID: Field required" in str(read(body="{}"))


def test_binding_an_open_part_checks_it_and_leaves_the_original_open():
    slot = Http("h", "GET", OPEN, auth=basic("ann", secret(OPEN)))
    bound = slot.bound({"url": f"{URL}/{TOKEN}", "secret": "PASSWORD"})
    assert (slot.open_parts(), bound.open_parts()) == (("url", "secret"), ())
    assert (bound.doc()["target"], bound.needs.secrets) == ("https://example.test", ("TOKEN", "PASSWORD"))
    with pytest.raises(LoadError, match="must start with http"):
        slot.bound({"url": "example.test"})
    with pytest.raises(ValueError, match="url is still Open"):
        slot.encode_input(None)


def test_a_functions_input_and_result_come_back_as_their_types():
    @effect
    async def renew(ticket: Ticket) -> list[Ticket]: ...

    ticket = Ticket(ID=1, due=None)
    assert renew.arguments(renew.encode_input(ticket)) == (ticket,)
    assert renew.decode_outcome(Returned(value=[ticket]).wire()).value == [ticket]


def test_a_function_is_a_tool_whose_arguments_are_an_object():
    @effect
    def close(tickets: list[Ticket]) -> None:
        """Close them."""

    spec = close.tool_spec()
    assert (spec.description, spec.input["required"], list(spec.input["$defs"])) == (
        "Close them.",
        ["tickets"],
        ["Ticket"],
    )
    assert close.tool_input({"tickets": [{"ID": 1, "due": None}]}) == [{"id": 1, "due": None}]
    with pytest.raises(ValueError, match="do not fit"):
        close.tool_input({})


def test_an_outcome_reads_well_and_marks_a_cut():
    assert str(Exited(code=1, tail="boom\n", truncated=True)) == "exited with code 1\n[earlier output cut]\nboom"
