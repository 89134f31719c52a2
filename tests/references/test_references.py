import pytest

from tests.needs import ROOT
from tests.references import PAGES, current_text


@pytest.mark.parametrize("page", PAGES)
def test_a_generated_reference_is_current(page):
    assert (ROOT / "docs" / page).read_text() == current_text(page), "run `python -m tests.references`"
