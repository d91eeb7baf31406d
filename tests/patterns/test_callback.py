"""Patterns through training."""

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.metrics import average_precision_score
from torch import nn
from torch.utils.data import DataLoader

from hint_lightning import ConfigurationError, PatternCallback, find_patterns, load_history
from hint_lightning.patterns.curves import _average_precision
from hint_lightning.patterns.kept import BYTES_A_SNAPSHOT, keeps_cells
from tests import scripts, tiny


class OpensAnEye(tiny.Module):
    """Its weights are set by hand. ``net.0`` never changes; ``net.1`` is blind to blue until epoch 2."""

    def __init__(self):
        layers = [nn.Conv2d(3, 3, 1, bias=False) for _ in range(2)]
        super().__init__(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 6)))
        self.net[0].weight.data = torch.eye(3)[..., None, None]
        self.net[4].weight.data = tiny.COLOURS.clone()

    def on_train_epoch_start(self):
        self.net[1].weight.data.copy_(
            torch.diag(torch.tensor([1, 1, 1.0 * (self.current_epoch >= 2)]))[..., None, None]
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def followed(folder, *callbacks, **options):
    callback = PatternCallback(["net.0", "net.1"], count=12, strict=True, dirpath=folder / "patterns")
    tiny.fit(folder, [callback, *callbacks], OpensAnEye(), **{"max_epochs": 4, "limit_train_batches": 1, **options})
    return callback


def test_a_pattern_rises_when_the_layer_gains_it_and_a_frozen_layer_is_flat(tmp_path):
    found = followed(tmp_path).patterns
    patterns = found["net.1"]
    blue = int(patterns.likeness(torch.tensor([[[0.0], [0], [3]]])).argmax())
    curves = patterns.curves
    assert curves.epochs == [0, 1, 2, 3]
    assert curves.readability[1, blue] + 0.3 < curves.readability[2, blue]
    assert curves.gains(1, "push").topk(2).indices.eq(blue).any()
    assert curves.gains(since=2).nan_to_num().abs().max() < 1e-6
    assert found["net.0"].curves.gains().nan_to_num().abs().max() < 1e-6
    with pytest.raises(ConfigurationError, match="No cells were kept in epoch 7"):
        curves.gains(since=7)


def test_the_curves_survive_a_resume_and_open_from_disk(tmp_path):
    saver = ModelCheckpoint(tmp_path / "saved")
    followed(tmp_path / "parts", saver, max_epochs=2, enable_checkpointing=True)
    resumed = followed(tmp_path / "parts", ckpt_path=saver.best_model_path).patterns
    stored = load_history(tmp_path / "parts", "patterns").last_patterns()
    whole = followed(tmp_path / "whole").patterns
    for found in (resumed, stored):
        torch.testing.assert_close(found["net.1"].curves.readability, whole["net.1"].curves.readability, equal_nan=True)


def test_a_loader_that_shuffles_gives_no_curve_in_place_of_a_wrong_one(tmp_path):
    data = tiny.patches(240)
    readability = followed(tmp_path, val=DataLoader(data, 16, shuffle=True)).patterns["net.0"].curves.readability
    assert readability[:-1].isnan().all()
    assert not readability[-1].isnan().all()


def test_average_precision_is_scikit_learns():
    scores, targets = torch.randn(200, 5), (torch.rand(200, 5) < 0.2).float()
    expected = average_precision_score(targets, scores, average=None)
    assert _average_precision(scores, targets).tolist() == pytest.approx(expected)


def test_the_kept_cells_of_any_run_stay_under_300_megabytes():
    assert all(map(keeps_cells, range(12)))
    assert (sum(map(keeps_cells, range(5000))) + 2) * BYTES_A_SNAPSHOT <= 300e6


@pytest.mark.slow
def test_two_processes_give_the_result_of_one(tmp_path):
    scripts.run_ranks("tests.patterns.two_processes", tmp_path)
    found = load_history(tmp_path, "patterns")[-1].result["net.late"]
    expected = find_patterns(tiny.network(), tiny.loader(), "late", count=6, progress=False)
    for name in ("directions", "agreements", "pushes", "example_images"):
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), atol=1e-4, rtol=0)
    torch.testing.assert_close(found.crops(0), expected.crops(0), atol=12, rtol=0)  # colours are scaled by a sample
