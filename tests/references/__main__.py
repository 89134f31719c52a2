from tests.needs import ROOT

from . import PAGES, current_text

for page in PAGES:
    (ROOT / "docs" / page).write_text(current_text(page))
