"""The tab while files come and go, and the file when parts are left out of it."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from hint_lightning import Snapshot, load_history
from hint_lightning.cli import main
from hint_lightning.reporting.explorer import offline
from tests.explorer.browser import Explorer
from tests.explorer.runs import LAYER, stamp, store

pytestmark = pytest.mark.slow


@pytest.fixture
def result(logs):
    return load_history(logs / "first")[-1].result


@pytest.fixture
def scratch(site):
    """A folder under the served one, whose runs come first by name."""
    (folder := site.folder / "a").mkdir()
    yield folder
    shutil.rmtree(folder)


def test_the_tab_follows_a_live_run_and_keeps_its_choices(served, page, scratch, result, tmp_path):
    def append(epoch):
        history.append(Snapshot({LAYER: result}, stamp(epoch)))

    history = store(scratch / "live", [result, result])
    chart = served.open("a/live", view="emergence").stage.locator(".by-concept .chart")
    served.point_at(chart, 0.2, 0.05)
    page.mouse.down()
    page.mouse.up()
    expect(served.moment).to_have_text("epoch 0")
    append(2)
    expect(served.slider).to_have_attribute("max", "2")
    expect(served.moment).to_have_text("epoch 0")

    served.point_at(chart, 0.9, 0.05)
    page.mouse.down()
    page.mouse.up()
    expect(served.moment).to_have_text("epoch 2")
    served.show("Compare")
    expect(served.chosen("B")).to_have_text("adam/version_0")
    store(scratch / "a newcomer", [result])
    store(tmp_path / "elsewhere", [result])
    (scratch / "linked").symlink_to(tmp_path / "elsewhere")
    append(3)
    expect(served.moment).to_have_text("epoch 3")
    expect(served.chosen("Run")).to_have_text("a/live")
    expect(served.chosen("B")).to_have_text("adam/version_0")
    expect(served.messages).to_contain_text("a/linked is a link to results outside the log directory")


def test_a_copied_link_stays_at_its_epoch_while_the_run_goes_on(served, page, scratch, result):
    history = store(scratch / "live", [result, result])
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    served.open("a/live", view="sankey").click("Copy link")
    expect(served.view.locator(".copy")).to_have_text("Copied")
    link = page.evaluate("navigator.clipboard.readText()")
    history.append(Snapshot({LAYER: result}, stamp(2)))
    page.reload()
    expect(served.moment).to_have_text("epoch 2")
    page.goto(link)
    expect(served.moment).to_have_text("epoch 1")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Sankey")


def test_no_other_run_takes_the_place_of_one_that_is_moved_away(served, page, scratch, result, tmp_path):
    store(scratch / "moving", [result])
    expect(served.open("a/moving").stage).to_contain_text("What happened in a/moving")
    shutil.move(scratch / "moving", tmp_path)
    expect(page.locator(".empty")).to_contain_text("The run “a/moving” is not here.")
    expect(served.chosen("Run")).to_have_text("not found")
    shutil.move(tmp_path / "moving", scratch)
    expect(served.stage).to_contain_text("What happened in a/moving")


def test_a_failed_request_can_be_tried_again(served, page):
    page.clock.install()
    served.open("named")
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))  # or the page would try again by itself
    page.route("**/data/matrix?*", lambda route: route.fulfill(status=503))
    served.show("Shapley matrix")
    expect(served.messages).to_contain_text("The results could not be loaded (503")
    page.unroute("**/data/matrix?*")
    served.click("Try again")
    expect(served.stage.locator(".column-labels button")).to_have_count(12)
    expect(served.messages).to_be_empty()


def test_a_failed_neighbour_stands_in_for_nothing(page, result, tmp_path):
    store(tmp_path / "run", [result, result, result, Snapshot({}, stamp(3, failure="out of memory")), result, result])
    path = tmp_path / "report.html"
    offline.write_report([tmp_path], path)
    lines = path.read_text().splitlines()
    path.write_text("\n".join(line for line in lines if "snapshot&quot;: 2" not in line))  # as --max-mb would

    file = Explorer(page, path.as_uri()).open(epoch=1, view="sankey")
    expect(file.messages).to_be_empty()
    file.slider.press("ArrowRight")
    expect(file.messages).to_have_text(
        "To stay small, this file lacks this snapshot's scores. Shown: epoch 1, step 20."
    )
    file.slider.press("ArrowRight")
    expect(file.messages).to_have_text("This snapshot has no results: out of memory")
    expect(file.details.locator("dl")).to_have_count(0)


def test_the_file_gives_the_true_reason_for_what_it_lacks(page, site, tmp_path, monkeypatch, capsys):
    narrow = load_history(site.folder / "narrow")[0].result
    narrow = replace(narrow, use=None)
    (spare, *_) = set(narrow.neurons) - set(narrow.top_neurons("dog"))
    store(tmp_path / "one", [narrow] * 2)
    store(tmp_path / "two", [replace(narrow, crops=None)] * 2)
    monkeypatch.setattr(offline, "MOST_COMPARISONS", 1)
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "report.html")]) == 0
    assert "so 1 have no verdicts" in capsys.readouterr().out

    file, texts = Explorer(page, (tmp_path / "report.html").as_uri()), []
    for run, reason in (("one", "for the last snapshot only. Shown: epoch 1."), ("two", "This layer has no crops")):
        file.open(run, epoch=0, view="compare", neuron=spare)
        expect(file.details).to_contain_text(reason)
        expect(file.details).not_to_contain_text("To stay small")
        texts += file.stage.locator(".problem").all_text_contents()
    assert texts == ["A file holds 1 comparisons at most, and this pair is not among them. Make a file of fewer runs."]
