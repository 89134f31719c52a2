"""What a reader does with the page, and what every screen is checked for."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.needs import ROOT, missing

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 360, "height": 740}
PATIENCE_MS = 40_000

_AXE = ROOT / ".cache/axe/node_modules/axe-core/axe.min.js"
_SERIOUS_FINDINGS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations
        .filter(({ impact }) => ["serious", "critical"].includes(impact))
        .flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id} at ${node.target}: ${node.failureSummary}`));
}"""
_SCROLLS_SIDEWAYS = """() => [...document.querySelectorAll("html, main.plain, .panel, .columns, .reading, dialog")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => `${each.tagName}.${each.className}`)"""


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    """Playwright waits until the button has settled, as a person would."""
    button(scope, name).click()


def field(scope, name):
    return scope.get_by_label(name, exact=True)


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def state(page, key):
    return page.locator(f'.canvas [data-key="{key}"]').first


def expect_lit(page, key):
    expect(state(page, key)).to_have_class(re.compile(r"\bactive\b"))


def expect_status(page, status):
    expect(page.locator("h2.run .status")).to_have_text(status)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


def selected_run(page):
    expect(page).to_have_url(re.compile(r"run="))
    return re.search(r"run=([\w-]+)", page.url)[1]


def enter_token(page, token):
    field(page, "Token").fill(token)
    page.keyboard.press("Enter")


def inspect(page, name):
    """In light and dark, at both widths, axe-core finds nothing serious and nothing scrolls sideways.

    With JR2_SCREENSHOTS set to a folder, a picture of each is saved there.
    """
    if not _AXE.exists():
        missing("needs axe-core, which `make test-long` installs")
    page.evaluate(f"() => {{ if (!window.axe) {{ {_AXE.read_text()} }} }}")
    before, findings = page.viewport_size, []
    for width, size in {"desktop": DESKTOP, "phone": PHONE}.items():
        page.set_viewport_size(size)
        findings += [f"{width}: {each} scrolls sideways" for each in page.evaluate(_SCROLLS_SIDEWAYS)]
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            findings += [f"{width}, {scheme}: {each}" for each in page.evaluate(_SERIOUS_FINDINGS)]
            if folder := os.environ.get("JR2_SCREENSHOTS"):
                page.screenshot(path=Path(folder) / f"{name}-{width}-{scheme}.png")
    page.set_viewport_size(before)
    assert not findings, "\n".join([name, *findings])
