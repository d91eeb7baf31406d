"""The main path through the real TensorBoard and through the offline file, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from hint_lightning import load_history
from tests.explorer.conftest import MARKUP

pytestmark = pytest.mark.slow


def walk_through_every_view(ui, logs):
    history, view, details = load_history(logs / "first"), ui.view, ui.details
    dog = view.locator(".tree .concept", has_text="dog")
    expect(ui.concepts).to_have_text(history[-1].result.concepts)

    ui.choose("Layer", "net.early")
    for key in ("Home", "ArrowRight"):
        ui.slider.press(key)
    dog.click()
    result = history[1]["net.early"]
    expect(ui.moment).to_have_text("epoch 1")
    expect(details.locator(".neurons .name")).to_have_text([str(neuron) for neuron in result.top_neurons("dog")])
    expect(details.locator(".relied-on .name").first).to_have_text(str(result.top_neurons("dog", by="reliance")[0]))
    expect(details.locator(".relied-on button").first.locator(".crop")).to_have_count(4)
    expect(dog.locator(".pill")).to_have_text(f"{result.score('dog').readability:.2f}")
    expect(view.locator(".answer")).to_contain_text("In net.early, from the start to epoch 3")
    expect(details).to_contain_text(history.changes("net.early")["dog"].reason)
    expect(details.locator(".masks canvas")).to_have_count(10)

    best = result.top_neurons("dog")[0]
    details.locator(".neurons button").first.click()
    expect(details.locator("h2")).to_contain_text(f"Neuron {best}")
    expect(details.locator(".patches .crop")).to_have_count(4)
    expect(details.locator(".concepts .name").first).to_have_text(result.concepts_of(best)[0].concept)

    ui.show("Shapley matrix")
    ui.choose("Sort neurons", "by chosen concept")
    expect(view.locator(".matrix .column-labels button").first).to_have_text(str(best))
    ui.point_at(view.locator(".matrix .chart"), 0.05, 0.15)
    expect(ui.tooltip).to_contain_text(f"neuron {best} · dog")
    shown = re.search(r"Shapley value ([\d.]+)", ui.tooltip.inner_text())[1]
    assert float(shown) == pytest.approx(float(result.shapley[best, 1]), rel=0.01)

    ui.show("Sankey")
    expect(view.locator(".sankey-node", has_text=MARKUP)).to_have_count(1)

    ui.show("Compare")
    ui.choose("B", "other")
    expect(view.locator(".verdicts tbody tr")).to_have_count(10)
    expect(view.locator(".side")).to_have_text(["A first · net.early", "B other · net.early"])


def go_back_reload_and_paste(ui):
    def expect_place(run, layer, epoch, tab, heading):
        expect(ui.chosen("Run")).to_have_text(run)
        expect(ui.chosen("Layer")).to_have_text(layer)
        expect(ui.moment).to_have_text(epoch)
        expect(ui.view.get_by_role("tab", selected=True)).to_have_text(tab)
        expect(ui.details.locator("h2")).to_have_text(re.compile(heading))

    here = "first", "net.early", "epoch 1", "Compare", r"Neuron \d+← dog"
    link = ui.page.url
    ui.choose("Run", "other")
    expect(ui.messages).to_contain_text("hint-000001.safetensors is damaged")
    expect(ui.slider).to_have_attribute("max", "3")
    expect(ui.chosen("B")).to_have_text("first")
    ui.page.go_back()
    expect_place(*here)
    for _ in range(3):
        ui.page.go_back()
    expect_place(*here[:3], "Shapley matrix", here[4])
    ui.page.go_forward()
    ui.page.reload()
    expect_place(*here[:3], "Sankey", here[4])
    ui.page.goto(link)
    expect_place(*here)
    expect(ui.chosen("B")).to_have_text("other")


def open_the_companions(ui):
    pictures = {
        "causal concepts": "ranking",
        "concept bottleneck": "counterfactuals",
        "min-entropy regions": "ranked regions",
    }
    for method, picture in pictures.items():
        ui.choose("Run", f"companions · {method}")
        expect(ui.view.get_by_role("img", name=picture)).to_be_visible()


def test_the_file(file, logs):
    walk_through_every_view(file.open("first"), logs)
    go_back_reload_and_paste(file)
    open_the_companions(file)


def test_the_tab(tab, page, logs):
    page.goto(tab.address)
    page.get_by_role("tab", name="Concepts").click()
    tab.choose("Run", "first")
    walk_through_every_view(tab, logs)
    go_back_reload_and_paste(tab)
    open_the_companions(tab)

    expect(tab.view.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.locator("app-header-dark-mode-toggle button").click()
    page.get_by_role("menuitem", name="Dark").click()
    expect(tab.view.locator("body")).to_have_css("background-color", "rgb(48, 48, 48)")


def test_a_released_run_and_one_of_steps_open_in_every_view(file):
    for run, other, told in (("released", "steps", "stored without readability"), ("steps", "named", "to step 10")):
        expect(file.open(run, other=other).stage).to_contain_text(told)
        for tab in file.view.get_by_role("tab").all_text_contents():
            file.show(tab)
            expect(file.view.locator(".hint")).not_to_contain_text(re.compile(r"\b(NaN|undefined|null)\b(?!:)"))
    expect(file.stage.locator(".axis-title")).to_have_text("step")
