"""The page says why a snapshot shows no images."""

import pytest
from playwright.sync_api import expect

from hint_lightning import History
from hint_lightning.storage import history as storing
from hint_lightning.storage.snapshot import Snapshot
from hint_lightning.storage.store import Series
from tests.explorer.runs import LAYER, stamp

pytestmark = pytest.mark.slow


def test_a_light_snapshot_and_a_private_run_say_why(tmp_path, monkeypatch, good, report_of):
    monkeypatch.setattr(storing, "FIRST_IN_FULL", 1)
    for name in ("long", "private"):
        history = History()
        history.allows_images = name == "long"
        history.move_to(Series(tmp_path / "logs" / name, "hint"))
        for epoch in range(3):
            history.append(Snapshot({LAYER: good}, stamp(epoch)))
        history.store_last_in_full()
    page = report_of(tmp_path / "logs").open("long")
    masks = page.details.locator(".masks canvas")
    expect(masks).to_have_count(10)
    page.slider.focus()
    page.press("ArrowLeft")
    expect(page.details).to_contain_text("A long run keeps images for its first")
    expect(masks).to_have_count(0)
    page.choose("Run", "private")
    expect(page.details).to_contain_text("This run stores no images")
    expect(page.details.locator("img, .crop, .masks")).to_have_count(0)
