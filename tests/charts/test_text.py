import hashlib
import json

import pytest

from jr2_trio.charts.text import canonical, chart_hash, parse

from .lending import ALARM


@pytest.mark.parametrize(
    ("number", "printed"),
    [
        (1.0, "1"),
        (-0.0, "0"),
        (100, "100"),
        (0.1, "0.1"),
        (1e-6, "0.000001"),
        (1.5e-7, "1.5e-7"),
        (1e20, "100000000000000000000"),
        (1e21, "1e+21"),
        (2**53 + 1, "9007199254740992"),
    ],
)
def test_numbers_are_canonical_as_javascript_prints_them(number, printed):
    assert canonical(number) == printed


def test_the_hash_sorts_keys_by_utf16_unit_and_leaves_other_scripts_unescaped():
    expected = '{"a":[true,null,"é\\n"],"😀":1,"\uff5e":2}'
    text = {"\uff5e": 2, "😀": 1.0, "a": [True, None, "é\n"]}
    assert canonical(text) == expected
    assert chart_hash(text) == hashlib.sha256(expected.encode()).hexdigest()[:12]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_an_editor_saved_it(encoding):
    text = ALARM | {"context": {"who": "Zoë 山田"}}
    assert parse(json.dumps(text, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (b"", "is not JSON: Expecting value: line 1 column 1"),
        (b'{"a": 1,\n}', "line 2 column 1"),
        (b'{"a": 1, "a": 2}', 'the key "a" appears twice'),
        ('{"a": "é"}'.encode("cp1252"), "is not UTF-8 at byte 7"),
        (b"[" * 100_000, "nests deeper than 64"),
        (b" " * 5_000_000, "is over 4 MiB"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(source, why):
    with pytest.raises(ValueError, match=r"^\(chart\): ") as error:
        parse(source)
    assert why in str(error.value)
