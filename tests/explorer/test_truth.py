"""Labels, numbers and curves say no more than was measured."""

import math
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import expect

from hint_lightning import Snapshot
from tests import tiny
from tests.explorer.runs import LAYER, stamp, store, with_scores

pytestmark = pytest.mark.slow


def test_the_mean_of_a_layer_says_of_which_snapshot_it_is(report_of, tmp_path, good):
    store(tmp_path / "run", [with_scores(good, readability=value) for value in (0.6, 0.9)])
    table = report_of(tmp_path).open().stage.locator(".layer-table")
    expect(table.locator("th").nth(2)).to_have_text("epoch 1")
    expect(table.locator("td").nth(2)).to_have_text("0.90")


def test_the_random_groups_have_four_outcomes(report_of, tmp_path, good, page):
    outcomes = {
        "animal": (0.95, 0.01, "beaten", "★"),
        "dog": (0.95, 0.2, "above, not proven", "×"),  # noqa: RUF001
        "bird": (0.85, 0.9, "not beaten", "×"),  # noqa: RUF001
        "pug": (0.95, math.nan, "not tested", ""),
    }
    rows = [outcomes.get(concept, outcomes["pug"]) for concept in good.concepts]
    scores = {
        "readability": torch.tensor([row[0] for row in rows]),
        "readability_p_value": torch.tensor([row[1] for row in rows]),
        "readability_control_high": torch.full((len(rows),), 0.9),
    }
    store(tmp_path / "run", [replace(good, scores={**good.scores, **scores})])
    ui = report_of(tmp_path).open()
    for concept, (_, _, word, mark) in outcomes.items():
        row = page.locator(f".concept[data-key={concept}]")
        row.click()
        expect(ui.details.locator("dl .tag")).to_have_text(word)
        expect(row.locator(".name + span")).to_have_text(mark)
    page.locator(".concept[data-key=dog]").click()
    ui.details.locator("dl .tag").hover()
    expect(ui.tooltip).to_contain_text("many concepts are tested at once")


def test_every_view_rounds_a_score_as_python_does(report_of, tmp_path, good):
    values = torch.tensor([0.84499, 0.844996, 0.845001, 0.625, 0.875, 0.995, 0.754999, 0.705, 0.99499, 0.5])
    for name in ("one", "two"):
        store(tmp_path / name, [replace(good, scores={**good.scores, "readability": values})])
    ui = report_of(tmp_path).open("one", view="compare")
    expected = [f"{value:.2f}" for value in values.tolist()]
    expect(ui.view.locator(".tree .pill")).to_have_text(expected)
    expect(ui.stage.locator("td:nth-child(2) .pill")).to_have_text(expected)


def test_the_matrix_holds_each_concepts_best_neuron_and_the_chosen_one(report_of, tmp_path, good):
    shapley = torch.full((100, 10), 1e-3)
    shapley[:50, :9] = 1  # fifty neurons with a large share of nine concepts
    shapley[99, 9] = 1.2e-3  # and the small best share of the tenth
    shapley[98] = 1e-5
    wide = replace(good, neurons=tuple(range(100)), shapley=shapley, shapley_error=0 * shapley, use=None, crops=None)
    wide = replace(wide, fit=replace(good.fit, targets=torch.ones_like(shapley)))
    store(tmp_path / "run", [wide])
    ui = report_of(tmp_path).open(view="matrix")
    columns = ui.stage.locator(".column-labels button")
    expect(columns).to_have_count(40)
    assert "99" in columns.all_text_contents()
    assert "98" not in columns.all_text_contents()
    ui.type("98\n")
    expect(columns.filter(has_text="98")).to_have_count(1)
    expect(ui.stage.locator(".mark.column")).to_be_visible()


@pytest.mark.parametrize("fate", ["sound", "cut off", "zeroed", "failed"])
def test_a_missing_snapshot_leaves_a_gap_and_a_caveat(report_of, tmp_path, good, blind, fate):
    second = Snapshot({}, stamp(1, failure="out of memory")) if fate == "failed" else good
    store(tmp_path / "run", [blind, second, good, good], blind)
    path = tmp_path / "run" / "hint" / "hint-000001.safetensors"
    if fate == "cut off":
        path.write_bytes(path.read_bytes()[:100])
    if fate == "zeroed":
        path.write_bytes(path.read_bytes()[:-5000] + bytes(5000))
    ui = report_of(tmp_path).open(view="emergence", concept="vehicle")
    curve = ui.stage.locator(".lines polyline:not([stroke-dasharray])")
    points = [len(line.get_attribute("points").split()) for line in curve.all()]
    expect(ui.stage.locator(".by-concept .column-labels span")).to_have_text(["0", "1", "2", "3"])
    if fate == "sound":
        assert points == [4]
        expect(ui.stage.locator("h2 small")).to_have_text("emerged at epoch 1")
        return
    assert points == [1, 2]
    expect(ui.stage.locator("h2 small")).to_have_text("emerged at epoch 2, or earlier (no results: epoch 1)")
    if fate != "failed":
        expect(ui.messages).to_contain_text("The snapshot of epoch 1 is missing from the results: hint-000001")
    ui.slider.press("ArrowLeft")
    expect(ui.moment).to_have_text("epoch 2")
    expect(ui.details.locator("h2 .pill")).to_have_text(f"{good.score('vehicle').readability:.2f}")


def test_a_resumed_run_is_one_run(report_of, tmp_path):
    first = tiny.fit(tmp_path, [tiny.hint(dirpath=tmp_path / "run")], max_epochs=2)
    first.save_checkpoint(tmp_path / "last.ckpt")
    hint = tiny.hint(dirpath=tmp_path / "run")
    tiny.fit(tmp_path, [hint], max_epochs=4, ckpt_path=tmp_path / "last.ckpt")
    ui = report_of(tmp_path).open(view="emergence", concept="dog")
    expect(ui.view.get_by_label("Run", exact=True).locator("option")).to_have_count(1)
    expect(ui.stage.locator(".by-concept .column-labels span")).to_have_text(["0", "1", "2", "3"])
    ui.slider.press("Home")
    expect(ui.details.locator("h2 .pill")).to_have_text(f"{hint.history[0][LAYER].score('dog').readability:.2f}")
