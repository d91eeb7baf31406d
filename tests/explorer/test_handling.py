"""The keyboard, the search box, the toolbar and the tooltip."""

import re

import pytest
from playwright.sync_api import expect

from hint_lightning import ConceptHierarchy
from tests import tiny
from tests.explorer.runs import LONG, analysed, store

pytestmark = pytest.mark.slow
SEARCHED = ["mammal", "fast car", "cart"]


def test_everything_is_reached_with_the_keys(file, page):
    file.open("named")
    file.tab_to(file.slider)
    file.press("Home")
    expect(file.moment).to_have_text("epoch 0")

    file.tab_to(page.locator(".concept").first)
    file.press("ArrowDown", "ArrowLeft")
    expect(file.concepts).to_have_count(8)
    file.press("ArrowRight")
    expect(file.concepts).to_have_count(10)
    file.press("Enter")  # the focus has outlived two new trees
    expect(file.details.locator("h2")).to_contain_text("dog")

    file.tab_to(page.get_by_role("tab", name="Findings"))
    for tab, keys, heading in [
        ("Emergence", [], "dog"),
        ("Shapley matrix", ["ArrowDown", "ArrowRight"], r"Neuron \d+← husky"),
        ("Sankey", ["Home", "ArrowDown"], "^dog"),
        ("Reliance", ["End"], r"Neuron \d+← dog"),
        ("Circuit", ["Home"], "Neuron"),
    ]:
        file.press("ArrowRight")
        expect(page.get_by_role("tab", selected=True)).to_have_text(tab)
        file.settled().tab_to(file.stage.locator(".chart").first)
        file.press(*keys)
        expect(file.tooltip).to_be_visible()
        file.press("Enter")
        expect(file.settled().details.locator("h2")).to_contain_text(re.compile(heading))
        file.tab_to(page.get_by_role("tab", name=tab), "Shift+Tab")

    file.tab_to(file.details.locator("h2 .link"))
    file.press("Enter")  # the panel that had the focus goes, and the focus stays in its place
    expect(file.details).to_be_focused()


def test_terms_and_verdicts_explain_themselves(file, page):
    file.open("troubled")
    file.tab_to(file.stage.get_by_role("button", name="readability", exact=True))
    expect(file.tooltip).to_contain_text("0.5 is chance")
    file.press("Escape")
    expect(file.tooltip).to_be_hidden()
    file.details.locator(".tag", has_text="weaker").hover()
    expect(file.tooltip).to_contain_text("Readability fell by at least 0.02")
    for word, meaning in (("probe", "linear classifier"), ("ROC area", "0.5 is guessing"), ("held-out", "Kept out")):
        file.stage.get_by_role("button", name=word, exact=True).hover()
        expect(file.tooltip).to_contain_text(meaning)
    file.details.get_by_role("button", name="Selectivity").hover()
    expect(file.tooltip).to_contain_text("Head: The last part of the network")
    file.click("Help")
    explained = set(page.get_by_role("dialog").locator("dt").all_text_contents())
    assert explained >= {"Probe", "ROC area", "Logit", "Head", "Held-out", "Shapley value"}
    assert explained >= {"Stronger", "Alike", "Emerged", "Not beaten", "Readable first", "Only in A", "Alarm"}
    file.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()

    for run in ("companions:causal", "companions:bottleneck", "companions:min_entropy", "troubled:shortcuts"):
        headings = file.open(run).view.locator(".companion :is(h3, th)")
        assert headings.count() > 8
        assert headings.filter(has_not=page.locator(".term")).all_text_contents() == []
    page.get_by_role("button", name="flipped").hover()
    expect(file.tooltip).to_contain_text("taken for this class once the part is pasted in")


def test_the_search(file, page):
    file.open("named", view="emergence").type("OWLs")
    expect(page.locator(".tree")).to_have_text("Nothing matches the search.")
    file.press("Backspace")
    expect(file.concepts).to_have_text(["animal", "bird", "owl"])
    file.click("Fold bird")
    expect(file.concepts).to_have_text(["animal", "bird"])
    for typed, opened in [("robin", "robin"), ("neuron 3", "Neuron 3"), ("pug", "pug"), ("7", "Neuron 7")]:
        file.type(f"{typed}\n")
        expect(file.details.locator("h2")).to_contain_text(opened)
    expect(file.stage.locator(".by-concept .row-labels button")).to_have_count(10)
    file.type("owl")
    file.press("Escape")
    expect(file.concepts).to_have_text(list(tiny.HIERARCHY.concepts))


def test_the_search_prefers_what_is_shown_and_says_what_else_matched(report_of, tmp_path, page):
    table = ConceptHierarchy.from_dict({"mammal": ["husky", "pug"], "cart": ["bus"], "fast car": ["car"]}, tiny.CLASSES)
    table = table.to_json()
    next(row for row in table["concepts"] if row[0] == "mammal")[3].append("carnivore")
    store(tmp_path / "run", [analysed(hierarchy=ConceptHierarchy.from_json(table), concepts=SEARCHED)])
    ui = report_of(tmp_path).open()
    ui.type("car")
    expect(ui.concepts).to_have_text(SEARCHED)
    expect(page.locator(".tree .why")).to_have_text(["also stands for carnivore"])
    expect(page.locator(".concept:has(kbd) .name")).to_have_text("fast car")
    ui.press("Enter")
    expect(ui.details.locator("h2")).to_contain_text("fast car")
    ui.type("pug\n")
    expect(page.locator(".tree .why")).to_have_text(["holds pug"])
    expect(ui.details.locator("h2")).to_contain_text("mammal")


def test_the_side_panel_stays_where_it_was_scrolled_to(file, page):
    file.open("troubled", concept="dog").details.hover()
    page.mouse.wheel(0, 300)
    expect(file.details).to_have_js_property("scrollTop", 300)
    for key in ("ArrowLeft", "End", "Home"):  # the last snapshot failed, so its panel is short
        file.slider.press(key)
        file.settled()
    expect(file.details).to_have_js_property("scrollTop", 300)
    file.type("3\n")
    file.click("← dog")
    expect(file.details).to_have_js_property("scrollTop", 300)


def test_play_stops_when_the_run_is_changed(file, page):
    page.clock.install()
    file.open("no baseline")
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    file.click("Play")
    page.clock.run_for(700)
    expect(file.moment).to_have_text("epoch 1")
    file.choose("Run", "first")
    expect(page.get_by_label("Play")).to_have_attribute("aria-pressed", "false")
    expect(file.moment).to_have_text("epoch 3")


def test_a_tooltip_goes_with_its_view(file, page):
    file.open("named").show("Shapley matrix")
    file.point_at(file.stage.locator(".chart"), 0.5, 0.1)
    expect(file.tooltip).to_be_visible()
    file.press("ArrowLeft", "ArrowLeft")
    expect(file.stage.locator(".findings")).to_be_visible()
    expect(file.tooltip).to_be_hidden()


def test_the_cursor_crosses_no_label(file):
    chart = file.open("tested", view="emergence").stage.locator(".lines")
    labels = [text.bounding_box() for text in chart.locator("text").all()]
    expect(chart.locator("text", has_text="threshold")).to_have_count(1)
    for key in ("Home", "ArrowRight"):
        file.slider.press(key)
        cursor = file.settled().stage.locator(".cursor").bounding_box()
        beside = [box for box in labels if box["y"] < cursor["y"] + cursor["height"]]
        assert max(box["x"] + box["width"] for box in beside) < cursor["x"]


def test_a_neurons_panel_says_that_it_has_more_concepts(file):
    rows = file.open("wide", neuron=1).details.locator(".concepts button")
    expect(rows).to_have_count(12)
    expect(file.details).to_contain_text("The first 12 of 14.")
    file.click("Show all 14", file.details)
    expect(rows).to_have_count(14)
    expect(file.open("named", neuron=1).details).not_to_contain_text("Show")


def test_long_names_of_runs_keep_what_tells_them_apart(file, page):
    shown = file.open(LONG.format("0.003")).chosen("Run")
    expect(shown).to_contain_text("lr0.003")
    assert len(shown.text_content()) < 46
    expect(file.stage.locator("h2")).to_contain_text(LONG.format("0.003"))
    expect(page.get_by_label("Run", exact=True).locator("option", has_text="lr0.001")).to_have_count(1)


def test_another_run_opens_at_its_top(file, page):
    file.open("companions:causal")
    page.mouse.move(600, 400)
    page.mouse.wheel(0, 400)
    expect(page.locator(".page h2").first).not_to_be_in_viewport()
    file.choose("Run", "companions · concept bottleneck")
    expect(page.locator(".page h2").first).to_be_in_viewport()
