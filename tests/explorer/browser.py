"""A user's ways of handling the page.

Use real keys and clicks only: setting a control's value passes over the handlers that a user's input meets.
"""

from urllib.parse import quote

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


class Explorer:
    """The page in a browser tab. ``view`` is the frame that holds it, and ``prefix`` starts its names in the URL."""

    def __init__(self, page, address, prefix="", is_framed=False):
        self.page, self.address, self.prefix, self.is_framed = page, address, prefix, is_framed
        self.view = view = page.frame_locator("iframe") if is_framed else page
        self.stage, self.details, self.tooltip = map(view.locator, (".stage", ".details", ".tooltip"))
        self.messages, self.moment, self.concepts = map(view.locator, (".messages", "output strong", ".tree .name"))
        self.search, self.slider = view.get_by_label("Search"), view.get_by_label("Snapshot", exact=True)

    def open(self, run=None, **place):
        place = place if run is None else {"run": run, **place}
        words = [f"{self.prefix}{name}={quote(str(value), safe='')}" for name, value in place.items()]
        self.page.goto(f"{self.address}#{'&'.join(['concepts'] * self.is_framed + words)}")
        return self.settled()

    def settled(self):
        expect(self.view.locator(".explorer")).to_have_attribute("aria-busy", "false")
        return self

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def click(self, name, within=None):
        (within or self.view).get_by_role("button", name=name, exact=True).first.click()
        self.settled()

    def show(self, tab):
        self.view.get_by_role("tab", name=tab).click()
        self.settled()

    def choose(self, label, text):
        """Open a menu with a click, and walk to an entry with the keys."""
        menu = self.view.get_by_role("combobox", name=label, exact=True)
        expect(menu).to_contain_text(text)
        steps = menu.locator("option").all_text_contents().index(text) - menu.evaluate("menu => menu.selectedIndex")
        menu.click()
        self.press(*["ArrowDown" if steps > 0 else "ArrowUp"] * abs(steps), "Enter")
        expect(menu.locator("option:checked")).to_have_text(text)
        self.settled()

    def chosen(self, label):
        return self.view.get_by_role("combobox", name=label, exact=True).locator("option:checked")

    def type(self, text):
        self.search.click()
        self.press("ControlOrMeta+A")
        self.page.keyboard.type(text)
        self.settled()

    def point_at(self, chart, x, y):
        """Move the pointer to shares of a chart's width and height."""
        chart.scroll_into_view_if_needed()
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        box = chart.bounding_box()
        for offset in (2, 0):
            self.page.mouse.move(box["x"] + x * box["width"] + offset, box["y"] + y * box["height"])

    def tab_to(self, target, key="Tab"):
        """Press Tab until an element has the focus."""
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.press(key)
        raise AssertionError(f"Tab does not reach {target}")
