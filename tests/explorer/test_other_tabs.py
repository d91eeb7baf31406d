"""What the callbacks put into TensorBoard's own tabs."""

import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from playwright.sync_api import expect

from examples.benchmarks.browsing import tensorboard
from hint_lightning import ConceptHierarchy
from tests import tiny

pytestmark = pytest.mark.slow

BROKEN_NUMBERS = """(cells) => cells.filter((cell) => {
  const range = document.createRange();
  range.selectNodeContents(cell);
  return /^[\\d.-]+$/.test(cell.textContent) && range.getClientRects().length > 1;
}).map((cell) => cell.textContent)"""


def test_the_main_curves_come_first_and_no_table_breaks_a_number(page, tmp_path):
    groups = {"a rather long name for a group of dogs, as WordNet has them": ["husky", "pug"], "bird": ["robin", "owl"]}
    hint = tiny.hint(layers=["net.early", "net.late"], hierarchy=ConceptHierarchy.from_dict(groups, tiny.CLASSES))
    tiny.fit(tmp_path, [hint], logger=TensorBoardLogger(tmp_path, default_hp_metric=False), max_epochs=1)
    page.set_viewport_size({"width": 1440, "height": 900})
    with tensorboard(tmp_path, "--load_fast", "false") as address:
        page.goto(f"{address}#text")
        tables = page.locator("tf-text-loader", has_text="emergence").locator("th", has_text="change so far")
        expect(tables).to_have_count(4)  # of two layers, after the epoch and at the end
        assert page.locator("tf-text-loader td").evaluate_all(BROKEN_NUMBERS) == []

        page.get_by_role("tab", name="Scalars").click()
        titles = page.locator("tf-scalar-card tf-card-heading", has_text="hint/")
        expect(titles.first).to_contain_text("_headline/probe_accuracy/net.early")
        expect(titles.nth(3)).to_contain_text("_headline/readability/net.late")
