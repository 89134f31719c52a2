"""The file tools against a model of a file as bytes: a mark, and lines that each have their own bytes and end."""

import codecs
import random
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

SEEDS = range(60)
FORMS = {
    "utf-8": (b"", "utf-8", "aé日😀\t\x0c\u2028\x85\ufffd"),
    "utf-8 with a mark": (codecs.BOM_UTF8, "utf-8", "aé日😀 "),
    "utf-16-le": (codecs.BOM_UTF16_LE, "utf-16-le", "aé日😀\u0a0d"),
    "utf-16-be": (codecs.BOM_UTF16_BE, "utf-16-be", "aé日😀\u0d0a"),
    "utf-32-le": (codecs.BOM_UTF32_LE, "utf-32-le", "aé😀"),
    "cp1252, not named": (b"", "cp1252", "aé€ "),
    "cp1252, named": (b"", "cp1252", "aé€ "),
    "shift_jis, named": (b"", "shift_jis", "a表ソ日"),
    "utf-16-le, named": (b"", "utf-16-le", "aé日"),
}


@dataclass(frozen=True)
class Line:
    text: str
    end: str | None
    """None for a new line, which may take any end that the file has."""


class Model:
    def __init__(self, form, seed):
        self.random = random.Random(f"{form} {seed}")
        self.bom, self.codec, self.letters = FORMS[form]
        self.has_strays = form.endswith("not named")
        self.options = {"encoding": self.codec} if form.endswith(", named") else {}
        ends = self.random.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"], ["\n", "\r\n", "\r"]])
        self.count = 0
        self.lines = [Line(self.text(), self.random.choice(ends)) for _ in range(self.random.randint(2, 12))]
        self.lines.insert(0, Line("<first é>" if self.has_strays else "<first>", ends[0]))
        self.lines.append(Line("<last>", self.random.choice([*ends, ""])))
        self.path = Path("file")
        self.path.write_bytes(self.bom + "".join(line.text + line.end for line in self.lines).encode(self.codec))

    def text(self):
        self.count += 1
        return f"<{self.count} {' '.join(self.random.choices(self.letters, k=self.random.randint(0, 4)))}>"

    def shown(self, lines):
        text = "".join(line.text + ("" if line.end == "" else "\n") for line in lines)
        return text.replace("é", "⟦E9⟧").replace("€", "⟦80⟧") if self.has_strays else text

    def changed(self, line):
        """What one line becomes."""
        new = self.text()
        return self.random.choice([[], [replace(line, text=new)], [line, Line(new, None)], [Line(new, None), line]])

    def check(self, wanted, *, exact):
        """Each line that is in `exact` has its own end, and any other has one that the file had."""
        data, ends = self.path.read_bytes(), sorted({line.end for line in self.lines} - {""}, key=len, reverse=True)
        assert data.startswith(self.bom)
        data = data[len(self.bom) :]
        for line in wanted:
            forms = [(line.text + end).encode(self.codec) for end in ([line.end] if line in exact else ends)]
            form = next((form for form in forms if data.startswith(form)), None)
            assert form, (line, data)
            data = data[len(form) :]
        assert data == b""


@pytest.mark.parametrize("form", FORMS)
def test_what_is_read_is_the_text_and_writing_it_back_changes_nothing(use, form):
    for seed in SEEDS:
        model = Model(form, seed)
        before, text = model.path.read_bytes(), use("read", path="file", **model.options)
        if model.has_strays:
            text, note = text.rsplit("\n", 1)
            assert "not utf-8" in note
        assert text == model.shown(model.lines), seed
        assert use("write", path="file", content=text, **model.options).startswith("Wrote")
        assert model.path.read_bytes() == before, seed


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tool", ["write", "edit"])
def test_a_change_leaves_every_other_line_its_bytes(use, form, tool):
    for seed in SEEDS:
        model = Model(form, seed)
        inner = model.lines[1:-1]
        becomes = {line: model.changed(line) for line in model.random.sample(inner, model.random.randint(1, 2))}
        wanted = [new for line in model.lines for new in becomes.get(line, [line])]
        if tool == "write":
            said = use("write", path="file", content=model.shown(wanted), **model.options)
        else:
            edits = [{"oldText": model.shown([old]), "newText": model.shown(new)} for old, new in becomes.items()]
            said = use("edit", path="file", edits=edits, **model.options)
        assert said.startswith(("Wrote", "Made")), (seed, said)
        model.check(wanted, exact=model.lines)


@pytest.mark.parametrize("form", FORMS)
def test_grep_and_read_agree_on_each_lines_number(use, form):
    for seed in SEEDS[:20]:
        model = Model(form, seed)
        number = model.random.randrange(2, len(model.lines))
        line = model.shown([model.lines[number - 1]])
        found = use("grep", pattern=f"^{line.split()[0]} .*>$", path="file", **model.options)
        assert found.split("\n")[0] == f"file:{number}:{line[:-1]}", seed
        assert use("read", path="file", offset=number, limit=1, **model.options).startswith(line), seed


def test_whatever_bytes_a_file_holds_an_edit_changes_only_its_own_or_nothing(use):
    pieces = [
        b"\r",
        b"\n",
        b"\r\n",
        b"\xff",
        b"\xe6\x97",
        b"\xe6\x97\xa5",
        b"\xed\xa0\x80",
        codecs.BOM_UTF8,
        b"a",
        b"\0",
    ]
    made = 0
    for seed in range(1000):
        chance = random.Random(seed)
        before, after = (b"".join(chance.choices(pieces, k=chance.randint(0, 6))) for _ in "ab")
        Path("file").write_bytes(before + b"<old>" + after)
        said = use("edit", path="file", edits=[{"oldText": "<old>", "newText": "<newer>"}])
        made += said.startswith("Made")
        assert said.startswith("Made") or "NUL" in said, seed
        assert Path("file").read_bytes() == before + (b"<newer>" if said.startswith("Made") else b"<old>") + after, seed
    assert made > 400
