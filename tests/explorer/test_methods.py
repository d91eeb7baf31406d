"""The pages of the companion methods open with their finding, and say of when it is."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from hint_lightning import Snapshot, load_history
from hint_lightning.causal.result import CausalHistory, low_agreement_note
from hint_lightning.reporting.methods import method_module
from hint_lightning.shortcuts.result import ShortcutHistory
from hint_lightning.storage.snapshot import Stamp
from tests.explorer.runs import search_with_an_alarm, search_without_an_alarm, stamp, store

pytestmark = pytest.mark.slow


def test_each_page_has_its_finding_above_its_pictures(file, page, logs):
    for method in ("causal", "bottleneck", "min_entropy"):
        finding = method_module(method).finding(load_history(logs / "companions", method)[-1].result)
        line = file.open(f"companions:{method}").view.locator(".finding-list li", has_text=finding.text)
        expect(line).to_be_in_viewport()
        assert line.bounding_box()["y"] < page.locator(".exhibits").bounding_box()["y"]


def test_a_lone_validation_is_not_called_the_start_and_a_warning_stands_once(report_of, tmp_path, page, logs):
    result = replace(load_history(logs / "companions", "causal")[-1].result, agreement=0.5, trusted=False)
    notes = (low_agreement_note(0.5), "Something else.")
    store(tmp_path / "run", [Snapshot({"result": result}, Stamp(notes=notes))], kind=CausalHistory)
    report_of(tmp_path).open()
    expect(page.locator(".finding-list li")).to_contain_text(["Validation run: No cause", "Something else"])
    expect(page.locator(".finding-list li")).to_have_count(2)


def test_an_alarm_says_since_when_and_what_to_do_and_follows_the_slider(report_of, tmp_path, page):
    results = [search_without_an_alarm(), search_with_an_alarm(0.6), search_with_an_alarm(0.9)]
    snapshots = [Snapshot({"result": result}, stamp(epoch)) for epoch, result in enumerate(results)]
    store(tmp_path / "run", snapshots, kind=ShortcutHistory)
    ui = report_of(tmp_path).open()
    alarm = page.locator(".finding-list .alarm")
    for text in (
        "Epoch 2: Class 'owl'",
        "turn 90%",
        "It has stood since epoch 1; at epoch 0 there was none.",
        "repair(",
    ):
        expect(alarm).to_contain_text(text)
    ui.slider.press("ArrowLeft")
    for text in ("Epoch 1: Class 'owl'", "turn 60%", "It is new"):
        expect(alarm).to_contain_text(text)
    ui.slider.press("ArrowLeft")
    expect(page.locator(".finding-list li")).to_contain_text(["Epoch 0: No shortcut was found"])
    expect(alarm).to_have_count(0)


@pytest.mark.parametrize("is_test", [True, False], ids=["a clean test run", "a later epoch"])
def test_only_a_later_epoch_lifts_an_alarm(report_of, tmp_path, page, good, is_test):
    alarmed = Snapshot({"result": search_with_an_alarm()}, stamp(0))
    clear = Snapshot({"result": search_without_an_alarm()}, Stamp(1, 10, "test") if is_test else stamp(1))
    store(tmp_path / "run", [alarmed, clear], kind=ShortcutHistory)
    store(tmp_path / "run", [good])
    ui = report_of(tmp_path)
    for run in ("run", "run:shortcuts"):
        ui.open(run)
        result = page.locator(".finding-list .result")
        if is_test:
            expect(page.locator(".finding-list .alarm")).to_contain_text("Epoch 0: Class 'owl'")
            expect(result).to_contain_text("Test run: No shortcut was found")
            expect(result).to_contain_text("That does not lift the alarm of epoch 0")
        else:
            expect(page.locator(".finding-list .alarm")).to_have_count(0)
            expect(page.locator(".finding-list .warning")).to_contain_text("Epoch 0: An alarm that has not been raised")
            expect(result).to_contain_text("Epoch 1: No shortcut was found")
