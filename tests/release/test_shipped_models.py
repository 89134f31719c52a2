"""Each model that the manual, the template or the code names is one that its provider's SDK lists as current."""

import importlib.util
import re
from pathlib import Path

from jr2_harness.protocol import prices
from jr2_harness.protocol.known_providers import SUGGESTED_MODEL
from tests.needs import ROOT

SHIPPED = ["README.md", "docs/**/*.md", "instance_template/**/*.py", "jr2_trio/**/*.py", "harness/**/*.py"]


def models_in(file):
    return set(
        re.findall(r"(?<![\w/])(?:anthropic/claude|openai[a-z-]*/gpt)-[a-z0-9.-]*[a-z0-9]", file.read_text("utf-8"))
    )


def listed(package, module):
    """The SDK's source is read, since it takes seconds to import."""
    source = Path(importlib.util.find_spec(package).origin).parent / module
    return set(re.findall(r'^ +"([^"]+)"[,:]', source.read_text("utf-8"), re.MULTILINE))


def test_every_model_that_is_named_is_current_and_has_a_price():
    current = listed("anthropic", "types/model.py") - listed("anthropic", "_data/deprecated_models.py")
    current |= listed("openai", "types/shared/chat_model.py")
    named = {model: file.name for pattern in SHIPPED for file in ROOT.glob(pattern) for model in models_in(file)}
    assert SUGGESTED_MODEL in named
    assert {model: file for model, file in named.items() if model.partition("/")[2] not in current} == {}
    assert [model for model in named if not prices.has_price(model)] == []


def test_a_new_user_starts_on_the_suggested_model():
    assert models_in(ROOT / "instance_template/workflows/task.py") == {SUGGESTED_MODEL}
    assert f"--model {SUGGESTED_MODEL}" in (ROOT / "README.md").read_text("utf-8")
