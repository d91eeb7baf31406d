"""HintCallback watches the classifier's backbone in the same run."""

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.models import resnet18

from hint_lightning import HintCallback, RegionEntropyCallback, load_history
from hint_lightning.min_entropy import MinEntropyClassifier, RegionDataset, SegmentProposals, collate_regions
from hint_lightning.synthetic.scenes import PatternScenes


@pytest.mark.parametrize("multilabel", [False, True])
def test_both_callbacks_record_and_change_nothing(build, trainer, tmp_path, multilabel):
    dataset = RegionDataset(PatternScenes(24, multilabel=multilabel), proposals=SegmentProposals())
    loader, watched, alone = DataLoader(dataset, 8, collate_fn=collate_regions), build(), build()
    trainer(max_epochs=2).fit(alone, loader, loader)
    own = trainer(
        HintCallback(["backbone.0", "backbone.1"], strict=True), RegionEntropyCallback(strict=True), max_epochs=2
    )
    own.fit(watched, loader, loader)
    own.validate(watched, loader, verbose=False)
    torch.testing.assert_close(watched.state_dict(), alone.state_dict(), rtol=0, atol=0)
    concepts, regions = load_history(tmp_path), load_history(tmp_path, "min_entropy")
    assert len(concepts) == len(regions) == 3
    assert list(concepts[-1]) == ["backbone.0", "backbone.1"]
    result = concepts[-1]["backbone.1"]
    assert list(result.concepts) == list(PatternScenes.classes)
    assert (result.shapley.sum(0) > 0).all()
    torch.testing.assert_close(result.shapley, concepts[-2]["backbone.1"].shapley)


@pytest.mark.parametrize("options", [{}, {"hidden": [8]}, {"backbone_learning_rate": 0}])
def test_the_default_layers_are_the_backbones_stages(trainer, options):
    backbone, hint = torch.nn.Sequential(*list(resnet18().children())[:7]), HintCallback(strict=True, permutations=4)
    model = MinEntropyClassifier(backbone, PatternScenes.classes, **options)
    trainer(hint).validate(model, DataLoader(PatternScenes(8), 8), verbose=False)
    assert list(hint.history[-1]) == ["backbone.4", "backbone.5", "backbone.6"]
