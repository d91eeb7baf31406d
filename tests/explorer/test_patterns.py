"""The gallery of patterns."""

import pytest
from playwright.sync_api import expect

from tests.patterns.test_callback import followed

pytestmark = pytest.mark.slow


def test_the_gallery_opens_with_its_finding_and_shows_what_python_gives(report_of, tmp_path, page):
    patterns = followed(tmp_path / "run").patterns["net.1"]
    ui = report_of(tmp_path / "run").open()
    firm = sum(pattern.is_firm for pattern in patterns)
    expect(page.locator(".finding-list")).to_contain_text(f"In net.1, {firm} of 12 patterns are firm")
    cards = page.locator(".pattern")
    expect(cards).to_have_count(12)
    expect(page.locator(".pattern.loose")).to_have_count(12 - firm)
    expect(cards.first).to_contain_text(f"Agreement {patterns[0].agreement:.2f}")

    for curve in ("readability", "push"):
        ui.choose("Order", f"by gain in {curve}")
        best = int(patterns.curves.gains(curve=curve).nan_to_num(-9).argmax())
        expect(cards.first).to_have_attribute("data-index", str(best))

    ui.choose("Class", "car")
    expect(page.get_by_role("heading", name="What car is recognised by")).to_be_visible()
    expect(cards.first).to_have_attribute("data-index", str(patterns.for_class("car")[0].index))
    expect(cards.first).to_contain_text("In other classes")

    ui.slider.press("ArrowLeft")
    expect(page.locator(".pattern .curve")).to_have_count(0)
