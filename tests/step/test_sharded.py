import pytest
import torch

from hint_lightning import load_history
from tests import scripts, tiny
from tests.step.sharded import Sharded
from tests.step.steps import explained, prepared


@pytest.mark.slow
def test_two_ranks_that_share_the_weights_read_what_one_process_does(tmp_path):
    scripts.run_ranks("tests.step.sharded", tmp_path)
    module, (images, labels) = Sharded(), tiny.patches(seed=1).tensors
    module.load_state_dict(plain := torch.load(tmp_path / "plain.pt"))
    expected = explained(module.net, prepared(images), labels, regions="image")
    for name, folder in [("watched", "hint"), ("unchecked", "unchecked")]:
        torch.testing.assert_close(torch.load(tmp_path / f"{name}.pt"), plain, rtol=0, atol=0)
        history = load_history(tmp_path / folder)
        assert [list(snapshot) for snapshot in history] == [["net.early", "net.late"]] * 2
        tiny.assert_same_result(history[-1].result, expected)
        assert any("not measured, as the model is sharded" in note for note in history[-1].stamp.notes)
    assert "not measured" in load_history(tmp_path / "shortcuts", "shortcuts")[-1].failure
