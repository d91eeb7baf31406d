"""Models whose output is not read: backbones, U-Nets, and torchvision's segmenters and detectors."""

import pytest
import timm
import torch
from lightning.pytorch import LightningModule
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torchvision.models import detection, segmentation
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from hint_lightning import ConfigurationError, HintCallback, HintWarning, explain
from hint_lightning.model.layout.stages import largest_stages
from hint_lightning.synthetic.unet import UNet
from tests import tiny
from tests.tiny import trace

SMALL = {"min_size": 72, "max_size": 120, "num_classes": 3}
BODY = ["backbone.body.layer2", "backbone.body.layer3", "backbone.body.layer4"]


def pyramid():
    return resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d)


def dinov2():
    from transformers import Dinov2Config, Dinov2Model

    return Dinov2Model(Dinov2Config(hidden_size=48, num_hidden_layers=6, num_attention_heads=2, patch_size=8))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (tiny.network, ["early", "late"]),
        (lambda: UNet(3, width=4), ["down2", "down3", "up3"]),
        (lambda: timm.create_model("resnet10t", num_classes=0), ["layer2", "layer3", "layer4"]),
        (lambda: timm.create_model("resnet10t", features_only=True), ["layer2", "layer3", "layer4"]),
        (
            lambda: timm.create_model("vit_tiny_patch16_224", img_size=64, depth=6, num_classes=0),
            ["blocks.1", "blocks.3", "blocks.5"],
        ),
        (dinov2, ["encoder.layer.1", "encoder.layer.3", "encoder.layer.5"]),
        (lambda: segmentation.deeplabv3_resnet50(weights_backbone=None), [f"backbone.layer{n}" for n in (2, 3, 4)]),
        (lambda: detection.FasterRCNN(pyramid(), rpn_post_nms_top_n_test=5, **SMALL), BODY),
        (lambda: detection.RetinaNet(pyramid(), **SMALL), BODY),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 64**2, 8), nn.ReLU(), nn.Linear(8, 1)), ["2"]),
    ],
)
def test_default_layers(build, expected):
    assert largest_stages(trace(build(), torch.rand(2, 3, 64, 64), has_head=False)) == expected


def boxed(count=32):
    """A red or a green box in the corner that padding moves most, in images of two sizes; some have none."""
    generator, images, targets = torch.Generator().manual_seed(0), [], []
    for index in range(count):
        image, label = 0.2 * torch.rand(3, 72, 72 + 32 * (index % 3 == 0), generator=generator), 1 + index % 2
        left, top = (int(side - 32 - 24 * torch.rand((), generator=generator)) for side in image.shape[:0:-1])
        boxes = torch.tensor([[left, top, left + 32, top + 32.0]])[: index % 8]
        image[label - 1, top : top + 32, left : left + 32] += 0.8 * len(boxes)
        images.append(image)
        targets.append({"boxes": boxes, "labels": torch.tensor([label])[: len(boxes)], "image_id": index})
    return images, targets


def listed(count=32):
    return DataLoader(list(zip(*boxed(count), strict=True)), 8, collate_fn=lambda rows: tuple(zip(*rows, strict=True)))


def test_a_detectors_boxes_are_found_where_they_are_despite_its_padding():
    torch.manual_seed(0)
    model, (images, _) = detection.FasterRCNN(pyramid(), rpn_post_nms_top_n_test=5, **SMALL), boxed()
    options = {"layers": "backbone.body.maxpool", "permutations": 1, "progress": False}
    result = explain(model, listed(), segments=["__background__", "red", "green"], **options).result
    assert result.scores["readability"].min() > 0.98
    images_seen, red, green = result.scores["readability_images"].tolist()
    assert 24 <= images_seen <= 32  # boxes at nearly one place are near-copies
    assert 9 <= red <= 12 < green <= 16
    mask = result.concept_maps(model, images[3][None], "green")[0] > 0.5
    assert roc_auc_score((images[3][1] > 0.5).flatten(), mask.flatten()) > 0.93


class Detector(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = detection.FCOS(pyramid(), anchor_generator=AnchorGenerator(((8,),) * 5, ((1.0,),) * 5), **SMALL)

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch, batch_idx):
        return sum(self.net(list(batch[0]), list(batch[1])).values())

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


@pytest.mark.slow
def test_a_detector_trains_as_without_the_callback(tmp_path):
    def trained(callbacks):
        torch.manual_seed(0)
        trainer = tiny.trainer(tmp_path, callbacks, max_epochs=1, limit_train_batches=1)
        trainer.fit(module := Detector(), listed(16), listed(16))
        return module

    hint = HintCallback(segments=["none", "red", "green"], permutations=1, strict=True)
    tiny.assert_same_weights(trained([hint]), trained([]))
    assert list(hint.history[-1]) == list(hint.history.baseline) == [f"net.{name}" for name in BODY]


class Silent(nn.Module):
    """It returns nothing, and no gradient can pass it."""

    def __init__(self):
        super().__init__()
        self.body = tiny.network()[:2]

    @torch.inference_mode()
    def forward(self, images):
        self.body(images)


def run(model, loader=None, **options):
    return explain(
        model, tiny.loader(tiny.patches(120)) if loader is None else loader, permutations=4, progress=False, **options
    )


def test_whole_images_give_the_readability_of_the_default_and_need_no_head():
    expected = run(tiny.network(), hierarchy=tiny.HIERARCHY)["late"]
    result = run(Silent(), hierarchy=tiny.HIERARCHY, regions="image")["body.late"]
    for name in ("readability", "readability_low", "readability_control_mean"):
        torch.testing.assert_close(result.scores[name], expected.scores[name], atol=1e-3, rtol=0, equal_nan=True)
    assert result.shapley.isfinite().all()
    assert (result.regions, expected.regions) == ("image", "saliency")


class Unit(nn.Module):
    def forward(self, rows):
        return nn.functional.normalize(rows)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    "build",
    [
        Silent,
        lambda: tiny.network()[:2],
        lambda: nn.Sequential(*tiny.network()[:2], nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        lambda: nn.Sequential(tiny.network(16), Unit()),
        lambda: tiny.network(1),
    ],
)
def test_a_model_without_logits_gets_whole_images_and_is_told_so(build, is_named):
    data = tiny.patches(120) if is_named else TensorDataset(*tiny.patches(120).tensors)
    with pytest.warns(HintWarning, match='not.* logits.*as with regions="image"'):
        result = run(build(), tiny.loader(data)).result
    assert result.regions == "image"
    assert result.concepts == (tiny.CLASSES if is_named else [f"class {label}" for label in range(6)])
    expected = run(tiny.network(), regions="image").result
    torch.testing.assert_close(result.shapley, expected.shapley)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(tiny.patches())


@pytest.mark.parametrize(
    ("model", "loader", "options", "message"),
    [
        (Silent(), None, {"regions": "saliency"}, 'regions="image"'),
        (Silent(), DataLoader(Stream(), 16), {}, 'regions="image"'),
        (Silent(), DataLoader(Stream(), 16), {"regions": "image"}, "class names are unknown"),
        (tiny.network(32), None, {"hierarchy": tiny.HIERARCHY}, 'regions="image"'),
        (tiny.network(1), [(torch.rand(8, 3, 12, 12), torch.linspace(2, 3, 8))], {}, "attributes="),
    ],
)
def test_or_else_an_error_that_names_the_option(model, loader, options, message):
    with pytest.raises(ConfigurationError, match=message):
        run(model, loader, **options)
