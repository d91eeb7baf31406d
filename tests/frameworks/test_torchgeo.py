"""torchgeo's tasks, on four bands, with the data module that normalises each batch on the device."""

import pytest
import torch
from torch.nn import functional

from tests.frameworks import compare
from tests.frameworks.scenes import CLASSES, scenes

pytestmark = pytest.mark.release


@pytest.fixture
def tasks():
    return pytest.importorskip("torchgeo.trainers")


def _fitting(folder, data, key, labels):
    from torchgeo.datamodules import NonGeoDataModule

    items = [{"image": scene.image * 255, key: label} for scene, label in zip(data, labels, strict=True)]
    splits = {"train": items[:64], "val": items}
    module = NonGeoDataModule(lambda split: splits[split], batch_size=16)
    return compare.fitting(folder, logs=True, datamodule=module)  # with a logger, the step undoes the normalisation


def test_classification(tmp_path, tasks):
    data = scenes(bands=4)
    labels = torch.tensor([scene.label for scene in data])

    def build():
        return tasks.ClassificationTask("test_resnet", in_channels=4, num_classes=CLASSES)

    run = compare.train_twice(build, _fitting(tmp_path, data, "label", labels))

    assert {result.regions for result in run.snapshot.values()} == {"saliency"}
    compare.assert_reads_images(run, labels)


def test_several_labels(tmp_path, tasks):
    data = scenes(bands=4)
    classes = functional.one_hot(torch.tensor([scene.label for scene in data]))
    labels = torch.cat([classes, 1 - classes[:, :1]], dim=1)

    def build():
        return tasks.ClassificationTask("test_resnet", in_channels=4, task="multilabel", num_labels=4, loss="bce")

    run = compare.train_twice(build, _fitting(tmp_path, data, "label", labels))

    compare.assert_reads_images(run, labels)


def test_segmentation(tmp_path, tasks):
    data = scenes(128, [(64, 64)], bands=4)
    masks = [scene.mask for scene in data]

    def build():
        return tasks.SemanticSegmentationTask("unet", "tu-test_resnet", in_channels=4, num_classes=CLASSES + 1)

    run = compare.train_twice(build, _fitting(tmp_path, data, "mask", masks))

    compare.assert_reads_segments(run, masks, classes=[0, 1, 2, 3])
