"""The contract test's case for RegionEntropyCallback: multi-label scenes, some with no object."""

from torch import nn

from hint_lightning import RegionEntropyCallback
from hint_lightning.min_entropy import GridProposals, MinEntropyClassifier, collate_regions
from hint_lightning.synthetic.scenes import PatternScenes, scene_backbone

CALLBACK = RegionEntropyCallback
collate = collate_regions


def module():
    backbone = nn.Sequential(scene_backbone(8), nn.Dropout(0.1))
    proposals = GridProposals(scales=(0.4, 1.0), step=0.5)
    return MinEntropyClassifier(
        backbone, PatternScenes.classes, proposals=proposals, channels=8, backbone_learning_rate=1e-2
    )


def datasets():
    return PatternScenes(32, size=24, multilabel=True), PatternScenes(13, size=24, multilabel=True, seed=1)


def callback(**options):
    return RegionEntropyCallback(**{"examples": 2} | options)
