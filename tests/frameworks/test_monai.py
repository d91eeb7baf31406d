"""MONAI's networks on the MetaTensor batches of its own transforms and loader."""

import lightning.pytorch as pl
import pytest
import torch

from tests.frameworks import compare
from tests.frameworks.scenes import CLASSES, scenes

pytestmark = pytest.mark.release


@pytest.fixture
def monai():
    return pytest.importorskip("monai")


class Module(pl.LightningModule):
    def __init__(self, model, loss, infer=None):
        super().__init__()
        self.model = model
        self.loss = loss
        self.infer = infer

    def forward(self, images):
        return self.model(images)

    def training_step(self, batch, batch_idx):
        return self.loss(self.forward(batch["image"]), batch["label"])

    def validation_step(self, batch, batch_idx):
        outputs = self(batch["image"]) if self.infer is None else self.infer(batch["image"], self.forward)
        self.log("val_loss", self.loss(outputs, batch["label"]), batch_size=len(outputs))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-3)


def _loader(monai, data, labels, batch_size, *more):
    items = [{"image": scene.image, "label": label} for scene, label in zip(data, labels, strict=True)]
    transforms = monai.transforms
    steps = [transforms.EnsureTyped(["image", "label"]), transforms.ScaleIntensityRanged("image", 0, 1, -2, 3), *more]
    loader = monai.data.DataLoader(monai.data.Dataset(items, transforms.Compose(steps)), batch_size=batch_size)
    assert isinstance(next(iter(loader))["image"], monai.data.MetaTensor)
    return loader


def _unet(monai, axes):
    return monai.networks.nets.UNet(axes, 3, CLASSES + 1, (12, 16, 24, 32), (2, 2, 2), num_res_units=2, norm="batch")


def _dice(monai):
    return monai.losses.DiceLoss(to_onehot_y=True, softmax=True)


def test_classification_in_2d(tmp_path, monai):
    data = scenes()
    labels = [scene.label for scene in data]
    train = _loader(monai, data[:32], labels[:32], 16)
    fit = compare.fitting(tmp_path, train_dataloaders=train, val_dataloaders=_loader(monai, data, labels, 16))

    def build():
        model = monai.networks.nets.DenseNet(2, 3, CLASSES, init_features=8, growth_rate=4, block_config=(2, 2, 2))
        return Module(model, torch.nn.CrossEntropyLoss())

    run = compare.train_twice(build, fit)

    assert {result.regions for result in run.snapshot.values()} == {"saliency"}
    compare.assert_reads_images(run, labels)


def test_segmentation_in_2d(tmp_path, monai):
    data = scenes(160)
    masks = [scene.mask[None].float() for scene in data]
    train = _loader(monai, data[:32], masks[:32], 16)
    fit = compare.fitting(tmp_path, train_dataloaders=train, val_dataloaders=_loader(monai, data, masks, 16))

    run = compare.train_twice(lambda: Module(_unet(monai, 2), _dice(monai)), fit)

    compare.assert_reads_segments(run, [mask[0] for mask in masks], classes=[0, 1, 2, 3])


def test_segmentation_in_3d_behind_a_sliding_window(tmp_path, monai):
    window = (16, 16, 16)
    data = scenes(64, [(24, 24, 16), (28, 16, 20), (24, 16, 12)])
    masks = [scene.mask[None].float() for scene in data]
    crop = monai.transforms.ResizeWithPadOrCropd(["image", "label"], window)
    train = _loader(monai, data[:16], masks[:16], 4, crop)
    fit = compare.fitting(tmp_path, train_dataloaders=train, val_dataloaders=_loader(monai, data, masks, 1))

    def infer(images, predictor):
        return monai.inferers.sliding_window_inference(images, window, 3, predictor)

    run = compare.train_twice(lambda: Module(_unet(monai, 3), _dice(monai), infer), fit, allowed=["volumes"])

    # MONAI cuts the masks as it cut the images. It pads with 0, so they are shifted to make that the ignored label.
    cut = []
    images = []
    for image, mask in enumerate(masks):
        infer(mask[None] - compare.IGNORED, lambda windows: cut.extend(windows[:, 0] + compare.IGNORED) or windows)
        images += [image] * (len(cut) - len(images))
    compare.assert_reads_segments(run, cut, classes=[0, 1, 2, 3], images=images)
