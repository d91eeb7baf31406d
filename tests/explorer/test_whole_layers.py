"""The first view leads with the closing text's finding about whole layers."""

import pytest
from playwright.sync_api import expect
from torch.utils.data import DataLoader

from tests.callbacks.test_whole_layers import Planted, Unlabelled, data, drown, fit, one_line

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")]


def test_the_layers_come_first_with_or_without_labels(tmp_path, report_of):
    history = fit(tmp_path / "runs" / "labelled", Planted(drown))
    fit(tmp_path / "runs" / "unlabelled", Unlabelled(drown), DataLoader(data().tensors[0], 120))
    explorer = report_of(tmp_path / "runs").open("labelled")
    section = explorer.view.locator(".whole-layers")
    assert one_line(history.summary()).startswith(section.locator(".finding").inner_text())
    third = history.layer_changes()["net.third"]
    row = section.get_by_role("row").filter(has_text="net.third")
    cells = ["net.third", f"{third.before:.1%} → {third.after:.1%}", "weaker", f"{third.similarity:.2f}", "4"]
    expect(row.get_by_role("cell")).to_have_text(cells)
    explorer.click("weaker", row)
    expect(explorer.tooltip).to_contain_text(third.reason)
    explorer.click("net.third", row)
    expect(explorer.stage).to_contain_text("Concepts in net.third")

    explorer.open("unlabelled")
    expect(section).to_contain_text("no labels")
    expect(row.get_by_role("cell")).to_have_text([cells[0], *cells[3:]])
