"""segmentation_models_pytorch, in a module that normalises in ``forward`` and whose step calls that method by name."""

import lightning.pytorch as pl
import pytest
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

from tests.frameworks import compare
from tests.frameworks.scenes import CLASSES, scenes

pytestmark = pytest.mark.release


class Segmenter(pl.LightningModule):
    def __init__(self, model, loss):
        super().__init__()
        self.model = model
        self.loss = loss

    def forward(self, image):
        return self.model((image - 110.0) / 30)

    def training_step(self, batch, batch_idx):
        return self.loss(self.forward(batch["image"]), batch["mask"])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-4)


def _run(folder, data, masks, build):
    items = [{"image": (scene.image * 255).byte(), "mask": mask} for scene, mask in zip(data, masks, strict=True)]
    train = DataLoader(items[:32], 16, shuffle=True)
    fit = compare.fitting(folder, train_dataloaders=train, val_dataloaders=DataLoader(items, 16))
    return compare.train_twice(build, fit)


def _unet(smp, classes):
    return smp.Unet("tu-test_resnet", encoder_weights=None, decoder_channels=(32, 16, 8, 8, 8), classes=classes)


def test_unet(tmp_path):
    smp = pytest.importorskip("segmentation_models_pytorch")
    data = scenes(160, [(64, 64)])
    masks = [scene.mask for scene in data]

    def build():
        return Segmenter(_unet(smp, CLASSES + 1), smp.losses.DiceLoss("multiclass"))

    compare.assert_reads_segments(_run(tmp_path, data, masks, build), masks, classes=[0, 1, 2, 3])


def test_unet_with_one_hot_masks(tmp_path):
    smp = pytest.importorskip("segmentation_models_pytorch")
    data = scenes(160, [(64, 64)])
    masks = [scene.mask for scene in data]
    channels = [functional.one_hot(mask, CLASSES + 1).movedim(-1, 0)[1:].float() for mask in masks]

    def build():
        return Segmenter(_unet(smp, CLASSES), smp.losses.DiceLoss("multilabel"))

    compare.assert_reads_segments(_run(tmp_path, data, channels, build), masks, classes=[1, 2, 3])


def test_fpn_with_binary_masks(tmp_path):
    smp = pytest.importorskip("segmentation_models_pytorch")
    data = scenes(160, [(64, 64)])
    masks = [scene.mask == 1 for scene in data]

    def build():
        widths = {"decoder_pyramid_channels": 32, "decoder_segmentation_channels": 64}
        return Segmenter(smp.FPN("tu-test_resnet", encoder_weights=None, **widths), smp.losses.DiceLoss("binary"))

    run = _run(tmp_path, data, [mask[None].float() for mask in masks], build)

    compare.assert_reads_segments(run, masks, classes=[0, 1])
