"""Two runs, and two groups of seeds."""

import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.explorer.runs import analysed, store

pytestmark = pytest.mark.slow


def tags(ui, concept):
    own = ui.page.get_by_role("button", name=concept, exact=True)
    return ui.stage.locator("tbody tr").filter(has=own).locator(".tag")


def test_verdicts_claim_only_what_was_measured(file):
    file.open("named", view="compare").choose("B", "no baseline")
    expect(tags(file, "dog")).to_have_text(["alike"])
    file.choose("B", "unmeasured")
    expect(tags(file, "dog")).to_have_text(["not measured"])
    file.choose("B", "troubled")
    expect(tags(file, "dog")).to_have_text(["lost in B", "weaker"])
    file.choose("B", "tested")
    expect(tags(file, "dog")).to_have_text(["later", "alike"])
    tags(file, "dog").first.hover()
    expect(file.tooltip).to_contain_text("emerged later in B than in A.Here: A: from the start; B: epoch 1")


def test_a_concept_that_one_run_never_had_is_not_lost(report_of, tmp_path, good, blind):
    store(tmp_path / "sighted", [good, good], blind)
    store(tmp_path / "blind", [blind, blind], blind)
    ui = report_of(tmp_path).open("sighted", view="compare")
    expect(tags(ui, "dog")).to_have_text(["only in A", "weaker"])
    expect(ui.stage.locator(".answer")).to_contain_text("B ends stronger in none, weaker in 10, and alike in none.")
    ui.choose("Run", "blind")
    expect(tags(ui, "dog")).to_have_text(["only in B", "stronger"])


def test_unknown_verdicts_have_their_reason_on_the_page(report_of, tmp_path, good):
    store(tmp_path / "one", [good])
    store(tmp_path / "two", [analysed(tiny.patches(18, seed=2))])
    answer = report_of(tmp_path).open("one", view="compare").stage.locator(".answer")
    expect(answer).to_contain_text("The verdict is unknown for all 10 concepts: too few images")
    expect(answer).not_to_contain_text("stronger")


def test_runs_with_a_bar_in_their_names_can_be_ticked(report_of, tmp_path, good):
    for name in ("a|b/seed0", "a|b/seed1", "c|[d]/seed0", "c|[d]/seed1"):
        store(tmp_path / name, [good])
    ui = report_of(tmp_path).open("a|b/seed0", view="compare", by="seeds")
    ui.stage.get_by_text("Choose the runs of each group").click()
    ui.stage.get_by_label("c|[d]/seed1 in A").click()
    expected = ["A 3 seeds: a|b/seed0, a|b/seed1, c|[d]/seed1", "B 1 seed: c|[d]/seed0"]
    expect(ui.stage.locator(".side")).to_have_text(expected)
    ui.page.reload()
    expect(ui.stage.locator(".side")).to_have_text(expected)


def test_the_second_runs_unreadable_files_are_told_of(file):
    file.open("first", view="compare", other="named")
    expect(file.stage.locator(".problem")).to_have_count(0)
    file.choose("B", "other")
    expect(file.stage.locator(".problem")).to_contain_text("other: The snapshot of epoch 1 is missing")


def test_runs_of_two_lengths_share_one_scale(file):
    file.open("named", view="compare", other="no baseline")
    short, long = (line.get_attribute("points").split() for line in file.stage.locator("polyline").all())
    assert (len(short), len(long)) == (3, 4)  # the start and two epochs, against four epochs
    assert short[1:] == long[:2]
    expect(file.stage).to_contain_text("The runs end between epoch 1 and epoch 3.")


@pytest.mark.parametrize("way", ["file", "served"])
def test_groups_of_seeds(request, way):
    ui = request.getfixturevalue(way)
    ui.open("adam/version_1", view="compare").choose("Compare", "groups of seeds")
    expect(ui.chosen("Group A")).to_have_text("adam (3)")
    expect(ui.chosen("Group B")).to_have_text("sgd (3)")
    expect(tags(ui, "dog")).to_have_text(["A is higher"])
    expect(ui.stage.locator("tbody tr").first.locator(".pill")).to_have_text(["0.91", "0.71"])

    ui.stage.get_by_text("Choose the runs of each group").click()
    ui.stage.get_by_label("sgd/version_2 in B").click()
    expect(ui.stage.locator(".side").last).to_have_text("B 2 seeds: sgd/version_0, sgd/version_1")
    if way == "file":
        expect(ui.stage.locator(".problem")).to_contain_text("only for the groups that the runs' names give")
    expect(tags(ui, "dog")).to_have_text(["A is higher"] * (way == "served"))
    ui.choose("Group B", "named (1)")
    expect(ui.stage.locator(".problem")).to_have_text("A verdict needs at least two seeds on each side.")
    expect(tags(ui, "dog")).to_have_count(0)
