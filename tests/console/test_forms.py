"""Forms send exactly what was typed."""

import pytest
from playwright.sync_api import expect

from .pages import field, inspect, press, selected_run

pytestmark = pytest.mark.long


def test_each_kind_of_field_sends_what_was_typed_and_has_its_error_beside_it(visit, jr2):
    page = visit("/workflows/order", timezone_id="Asia/Kolkata")
    press(page, "Start a run")
    form = page.get_by_role("dialog")
    for name in ("Fill in address", "Add to lines", "Add to lines", "Add to stock"):
        press(form, name)
    field(form, "Kind of code").select_option(label="text")
    field(form, "size").select_option(label="2")
    field(form, "gift").select_option(label="false")
    field(form, "coupon is null").check()
    field(form, "note is empty").check()
    typed = {
        "item": "x",
        "count": "9007199254740993",
        "code, as text": "007",
        "due": "2031-02-28",
        "paid": "2031-01-02T03:04",
        "street": " Mill Lane\nrear ",
        "floor": "-1",
        "Name of stock 1": "__proto__",
        "stock 1": "3",
        "extra": "[oops",
    }
    for name, text in typed.items():
        form.get_by_label(name, exact=True).fill(text)
    prices = ["19.90", "1.234567890123456789"]
    for box, price in zip(field(form, "price").all(), prices, strict=True):
        box.fill(price)

    def error_beside(name):
        return form.locator(f'[id="{field(form, name).get_attribute("aria-describedby")}"]')

    expect(form.get_by_text("keeps every digit")).to_have_count(2)
    press(form, "Start")
    expect(error_beside("extra")).to_contain_text("not JSON")
    field(form, "extra").fill('["a"]')
    press(form, "Start")
    expect(error_beside("item")).to_contain_text("at least 3 characters")
    expect(error_beside("floor")).to_contain_text("greater than or equal to 0")
    expect(form.locator("[aria-invalid]")).to_have_count(2)
    expect(field(form, "item")).to_be_focused()
    expect(field(form, "item")).to_be_in_viewport()
    inspect(page, "form")

    field(form, "floor").fill("")
    field(form, "item").fill("茶 🍵 tea")
    page.keyboard.press("Control+Enter")
    assert jr2.wait_ended(selected_run(page))["output"] == {
        "item": "茶 🍵 tea",
        "count": 9007199254740993,
        "size": 2,
        "gift": False,
        "note": "",
        "coupon": None,
        "code": "007",
        "due": "2031-02-28",
        "paid": "2031-01-02T03:04:00+05:30",
        "address": {"street": " Mill Lane\nrear ", "floor": 0},
        "lines": [{"price": price} for price in prices],
        "stock": {"__proto__": 3},
        "extra": ["a"],
    }
    expect(page.get_by_role("tabpanel")).to_contain_text("9007199254740993")


def test_a_workflow_with_no_schema_takes_any_json_object(visit, jr2):
    page = visit("/workflows/anything")
    press(page, "Start a run")
    field(page, "input").fill("[]")
    press(page, "Start")
    expect(page.get_by_role("dialog")).to_contain_text("must be a JSON object")
    page.keyboard.press("Escape")
    press(page, "Start a run")
    expect(field(page, "input")).to_have_value("[]")
    field(page, "input").fill('{"a": 1}')
    press(page, "Start")
    assert jr2.wait_ended(selected_run(page))["status"] == "done"
