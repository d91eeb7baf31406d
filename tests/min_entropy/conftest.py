import pytest
import torch
from lightning.pytorch import Trainer
from torchvision.transforms.v2.functional import to_pil_image

from hint_lightning.min_entropy import GridProposals, MinEntropyClassifier
from hint_lightning.synthetic.scenes import PatternScenes, scene_backbone
from tests import tiny


@pytest.fixture
def build():
    """Makes a small model, the same each time."""

    def build(classes=PatternScenes.classes, **options):
        torch.manual_seed(0)
        defaults = {
            "proposals": GridProposals(scales=(0.4, 0.5, 1.0), step=0.3),
            "channels": 8,
            "backbone_learning_rate": 1e-2,
        }
        return MinEntropyClassifier(scene_backbone(8), classes, **defaults | options)

    return build


@pytest.fixture
def trainer(tmp_path):
    """Makes a quiet Trainer."""

    def trainer(*callbacks, **options):
        off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        defaults = {"max_epochs": 1, "default_root_dir": tmp_path, "num_sanity_val_steps": 0, **tiny.DEVICE}
        return Trainer(callbacks=list(callbacks), **off | defaults | options)

    return trainer


@pytest.fixture
def random_boxes():
    """Makes ``(*shape, 4)`` boxes that overlap a good deal, on a 48x48 image."""

    def random_boxes(*shape, seed=0):
        numbers = torch.rand(*shape, 4, generator=torch.Generator().manual_seed(seed))
        return torch.cat([16 * numbers[..., :2], 28 + 20 * numbers[..., 2:]], -1)

    return random_boxes


@pytest.fixture
def voc_folder(tmp_path):
    """Ten scenes of differing widths, in VOC 2007's layout, with its first four class names."""
    names, root = ("aeroplane", "bicycle", "bird", "boat"), tmp_path / "VOCdevkit" / "VOC2007"
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for index, scene in enumerate(PatternScenes(10, multilabel=True)):
        image = torch.nn.functional.pad(scene["image"], (0, 4 * index))
        to_pil_image(image).save(root / "JPEGImages" / f"{index}.jpg", quality=95)
        objects = "".join(
            f"<object><name>{names[label]}</name><difficult>0</difficult><bndbox><xmin>{left + 1}</xmin>"
            f"<ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for (left, top, right, bottom), label in zip(
                scene["boxes"].long().tolist(), scene["box_labels"], strict=True
            )
        )
        (root / "Annotations" / f"{index}.xml").write_text(
            f"<annotation><filename>{index}.jpg</filename>{objects}</annotation>"
        )
    for name in ("train", "val"):
        (root / "ImageSets" / "Main" / f"{name}.txt").write_text("\n".join(map(str, range(10))))
    return tmp_path
