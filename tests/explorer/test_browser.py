"""Click through the real TensorBoard, and through the offline file, in Chromium.

Use real keys and clicks only: setting a control's value passes over the handlers that a user's input meets.
"""

import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from examples.benchmarks.browsing import chromium, tensorboard
from hint_lightning import load_history
from hint_lightning.cli import main
from tests.explorer.conftest import MARKUP

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """A page that must raise no error, open no dialog and ask no other host for anything."""
    with chromium() as browser:
        page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda r: urlsplit(r.url).hostname in (None, "localhost") or faults.append(r.url))
        yield page
    assert faults == []


@pytest.fixture(params=["tab", "file"])
def view(request, page, logs, tmp_path):
    if request.param == "file":
        assert main(["report", str(logs), "-o", str(tmp_path / "report.html")]) == 0
        page.goto((tmp_path / "report.html").as_uri())
        yield page
        return
    with tensorboard(logs, "--path_prefix", "/behind/proxy") as address:
        page.goto(address)
        page.get_by_role("tab", name="Concepts").click()
        yield page.frame_locator("iframe")


def point_at(page, chart, x, y):
    box = chart.bounding_box()
    for offset in (2, 0):
        page.mouse.move(box["x"] + x * box["width"] + offset, box["y"] + y * box["height"])


def choose(page, menu, text):
    """Open a menu with a click, and walk to an entry with the keys."""
    expect(menu).to_contain_text(text)
    place = menu.locator("option").all_text_contents().index(text)
    menu.click()
    for key in ["Home", *["ArrowDown"] * place, "Enter"]:
        page.keyboard.press(key)
    expect(menu.locator("option:checked")).to_have_text(text)


def search_with_the_keys(view, page, concepts):
    search, names, title = view.get_by_label("Search"), view.locator(".tree .name"), view.locator(".details h2")
    search.click()
    page.keyboard.type("OWLs")
    page.keyboard.press("Backspace")
    assert search.input_value() == "OWL"
    expect(names).to_have_text(["animal", "bird", "owl"])
    for typed, opened in [("robin", "robin"), ("neuron 3", "Neuron 3"), ("pug", "pug")]:
        page.keyboard.press("ControlOrMeta+A")
        page.keyboard.type(f"{typed}\n")
        expect(title).to_contain_text(opened)
    page.keyboard.press("Escape")
    expect(names).to_have_text(concepts)
    page.keyboard.press("Tab")
    expect(view.get_by_label("Fold animal")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(search).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(view.get_by_label("Snapshot", exact=True)).to_be_focused()


def test_every_view(view, page, logs):
    history, details = load_history(logs / "first"), view.get_by_label("Details")
    names, dog = view.locator(".tree .name"), view.locator(".tree .concept", has_text="dog")
    expect(names).to_have_text(history[-1].result.concepts)

    choose(page, view.get_by_label("Layer", exact=True), "net.early")
    for key in ("Home", "ArrowRight"):
        view.get_by_label("Snapshot", exact=True).press(key)
    dog.click()
    result = history[1]["net.early"]
    expect(view.locator("output")).to_contain_text("epoch 1")
    expect(details.locator(".neurons .name")).to_have_text([str(neuron) for neuron in result.top_neurons("dog")])
    expect(details.locator(".relied-on .name").first).to_have_text(str(result.top_neurons("dog", by="reliance")[0]))
    expect(details.locator(".relied-on button").first.locator("canvas")).to_have_count(4)
    expect(dog.locator(".pill")).to_have_text(f"{result.score('dog').readability:.2f}")
    expect(view.locator(".answer")).to_contain_text("In net.early, from the start to epoch 3")
    expect(details).to_contain_text(history.changes("net.early")["dog"].reason)
    expect(details.locator(".masks canvas")).to_have_count(10)

    best = result.top_neurons("dog")[0]
    details.locator(".neurons button").first.click()
    expect(details.locator("h2")).to_contain_text(f"Neuron {best}")
    expect(details.locator(".patches canvas")).to_have_count(4)
    expect(details.locator(".concepts .name").first).to_have_text(result.concepts_of(best)[0].concept)

    view.get_by_role("tab", name="Shapley matrix").click()
    choose(page, view.get_by_label("Sort neurons"), "by chosen concept")
    expect(view.locator(".matrix .column-labels button").first).to_have_text(str(best))
    expect(view.locator(".explorer")).to_have_attribute("aria-busy", "false")
    point_at(page, view.locator(".matrix .plot"), 0.05, 0.15)
    expect(view.get_by_role("tooltip")).to_contain_text(f"neuron {best} · dog")
    shown = re.search(r"Shapley value ([\d.]+)", view.get_by_role("tooltip").inner_text())[1]
    assert float(shown) == pytest.approx(float(result.shapley[best, 1]), rel=0.01)

    view.get_by_role("tab", name="Sankey").click()
    expect(view.locator(".sankey-node", has_text=MARKUP)).to_have_count(1)

    view.get_by_role("tab", name="Compare").click()
    expect(view.locator(".verdicts tbody tr")).to_have_count(10)
    expect(view.locator(".pair h3")).to_have_text(["A first · net.early", "B other · net.early"])

    search_with_the_keys(view, page, history[-1].result.concepts)

    choose(page, view.get_by_label("Run", exact=True), "other")
    expect(view.locator(".messages")).to_contain_text("hint-000001.safetensors is damaged")
    expect(view.get_by_label("Snapshot", exact=True)).to_have_attribute("max", "2")

    pictures = {
        "causal concepts": "ranking",
        "concept bottleneck": "counterfactuals",
        "min-entropy regions": "ranked regions",
    }
    for method, picture in pictures.items():
        choose(page, view.get_by_label("Run", exact=True), f"companions · {method}")
        expect(view.get_by_role("img", name=picture)).to_be_visible()


def test_the_tab_follows_a_live_run_and_the_theme(page, logs, tmp_path):
    *earlier, last = sorted((logs / "first" / "hint").glob("hint-0*"))
    for path in earlier:
        shutil.copy(path, tmp_path)
    with tensorboard(tmp_path) as address:
        page.goto(f"{address}#concepts")
        view = page.frame_locator("iframe")
        expect(view.locator("output")).to_contain_text("epoch 2")
        shutil.copy(last, tmp_path)
        expect(view.locator("output")).to_contain_text("epoch 3")
        expect(view.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        page.locator("app-header-dark-mode-toggle button").click()
        page.get_by_role("menuitem", name="Dark").click()
        expect(view.locator("body")).to_have_css("background-color", "rgb(48, 48, 48)")
