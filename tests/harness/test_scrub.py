import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jr2_harness.protocol.scrub import Scrubber

SECRET = 'pa ss/"wörd"+\\🔑?~>>>~~~'
FORMS = [
    SECRET,
    quote(SECRET),
    quote(SECRET, safe=""),
    quote_plus(SECRET),
    quote(SECRET, safe="").replace("%C3%B6", "%c3%b6"),
    json.dumps(SECRET)[1:-1],
    json.dumps(SECRET, ensure_ascii=False)[1:-1],
    json.dumps(SECRET)[1:-1].replace("/", "\\/").replace(">", "\\u003e"),
    base64.b64encode(SECRET.encode()).decode(),
    quote(base64.b64encode(SECRET.encode()), safe="").replace("%3D", "="),
    base64.urlsafe_b64encode(SECRET.encode()).decode().rstrip("="),
]
scrubber = Scrubber({"S": SECRET})


@pytest.mark.parametrize("form", FORMS)
def test_each_common_form_of_a_secret_is_replaced(form):
    assert scrubber.text(f"<{form}>") == "<[secret:S]>"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("before", [45, 46, 47])
def test_a_secret_is_found_at_any_offset_in_a_longer_base64_text(encode, before):
    scrubbed = scrubber.text(encode(b"a" * before + SECRET.encode() + b"z" * 9).decode())
    left, right = scrubbed.split("[secret:S]")
    assert len(left) <= before * 4 // 3 + 1
    assert len(right.strip("=\n")) <= 12


@given(
    st.lists(st.sampled_from(FORMS) | st.text("ab= %\n", max_size=400), max_size=6),
    st.integers(1, 500),
)
def test_where_the_chunks_end_makes_no_difference(parts, size):
    text, stream = "".join(parts), scrubber.stream()
    pieces = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(pieces) + stream.close() == scrubber.text(text)


def test_secrets_that_overlap_leave_no_part_of_either():
    both = Scrubber({"A": "aaaa-1234", "B": "1234-bbbb", "C": "aaaa-1234-cccc"})
    assert both.text("aaaa-1234-bbbb aaaa-1234-cccc") == "[secret:A] [secret:C]"


def test_keys_and_nested_values_are_scrubbed_and_other_text_is_left_alone():
    assert scrubber.json({SECRET: [SECRET, 1, None, "pa ss"]}) == {"[secret:S]": ["[secret:S]", 1, None, "pa ss"]}
