"""What other packages' models and batches do, rebuilt without those packages."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Subset
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import masks_to_boxes

from hint_lightning import explain
from hint_lightning.model.layout.layouts import unpadded
from tests import tiny
from tests.step.steps import DATA, Stepping, explained, validate


class Frozen(nn.Module):
    def __init__(self, part):
        super().__init__()
        self.part = part

    def forward(self, images):
        with torch.no_grad():
            return self.part(images)


class FrozenTwice(nn.Module):
    """As in anomalib's PaDiM, the inner block hands back to an outer one, which goes on without a module."""

    def __init__(self, net):
        super().__init__()
        self.body = Frozen(net[:2])
        self.head = net.head

    def forward(self, images):
        with torch.no_grad():
            features = self.body(images) * 1
        return self.head(features)


class FrozenBehind(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.body = nn.ModuleDict({"part": net[:2]})
        self.head = Frozen(net.head)

    def forward(self, images):
        return self.head(self.body["part"](images))


@pytest.mark.parametrize("kind", [FrozenTwice, FrozenBehind])
def test_saliency_passes_every_no_grad_block(tmp_path, kind):
    net = tiny.network()
    module = Stepping(lambda module, batch: module.net(batch[0]), net=kind(net))
    found = validate(tmp_path, module, data=DATA)["net.body.part.late"]
    assert found.regions == "saliency"
    tiny.assert_same_result(found, explained(net))


def _padded_boxes(shares_of, states_size):
    """Hugging Face's batch of 16 x 12 images in a padding of 24 x 24, and the masks that its boxes stand for."""
    generator = torch.Generator().manual_seed(0)
    masks = torch.zeros(40, 24, 24, dtype=torch.long)
    masks[:, 16:] = masks[:, :, 12:] = 255
    labels = []
    for number, mask in enumerate(masks):
        top, left = torch.randint(6, (2,), generator=generator).tolist()
        mask[top : top + 8, left : left + 6] = 1 + number % 2
        height, width = shares_of
        box = [(left + 3) / width, (top + 4) / height, 6 / width, 8 / height]
        labels.append({"class_labels": torch.tensor([1 + number % 2]), "boxes": torch.tensor([box])})
        if states_size:
            labels[-1]["size"] = torch.tensor(shares_of)
    images = functional.one_hot(masks % 255, 3).movedim(-1, 1) + torch.randn(40, 3, 24, 24, generator=generator)
    return {"pixel_values": images, "pixel_mask": (masks != 255).long(), "labels": labels}, masks


@pytest.mark.parametrize(("shares_of", "states_size"), [((16, 12), False), ((16, 12), True), ((24, 24), True)])
def test_boxes_are_shares_of_the_padded_image_where_the_labels_state_its_size(shares_of, states_size):
    batch, masks = _padded_boxes(shares_of, states_size)
    model = nn.Sequential(nn.Identity())
    options = {"layers": "0", "segments": ["background", "a", "b"], "permutations": 1, "progress": False}
    found = explain(model, [batch], **options).result
    expected = explain(model, [(batch["pixel_values"], masks)], **options).result
    torch.testing.assert_close(found.scores["readability"], expected.scores["readability"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", [torch.float32, torch.uint8, torch.bool])
def test_one_hot_masks_are_segments(kind):
    batch, masks = _padded_boxes((16, 12), states_size=False)
    images = batch["pixel_values"]
    masks = masks % 255
    channels = functional.one_hot(masks).movedim(-1, 1).to(kind)
    model = nn.Sequential(nn.Identity())
    options = {"layers": "0", "permutations": 1, "progress": False}
    expected = explain(model, [(images, masks)], **options).result
    tiny.assert_same_result(explain(model, [(images, channels)], **options).result, expected)

    without_background = explain(model, [(images, channels[:, 1:])], **options).result
    readability = without_background.scores["readability"]
    torch.testing.assert_close(readability, expected.scores["readability"][1:], atol=0.01, rtol=0)


@pytest.mark.parametrize(("given", "objects"), [(None, ["class 1", "class 2"]), (["cat", "dog"], ["cat", "dog"])])
def test_label_0_of_an_rcnn_is_the_background(given, objects):
    backbone = tiny.network()[:2]
    backbone.out_channels = 12
    sizes = {"min_size": 24, "max_size": 24, "rpn_post_nms_top_n_test": 2}
    model = FasterRCNN(backbone, 3, rpn_anchor_generator=AnchorGenerator([[8]], [[1.0]]), **sizes)
    batch, masks = _padded_boxes((16, 12), states_size=False)
    masks = masks % 255
    targets = [{"boxes": masks_to_boxes(mask[None]), "labels": mask.max()[None]} for mask in masks]
    data = Subset(list(zip(batch["pixel_values"], targets, strict=True)), range(len(masks)))
    data.classes = given
    loader = tiny.loader(data, collate_fn=lambda items: tuple(zip(*items, strict=True)))

    found = explain(model, loader, layers="backbone.early", permutations=1, progress=False).result

    assert found.concepts == ["background", *objects]
    assert found.scores["readability_images"].tolist() == [40, 20, 20]
    assert found.score("background").readability > 0.8


def test_torchgeos_boxes_are_segments():
    batch, masks = _padded_boxes((16, 12), states_size=False)
    images = batch["pixel_values"]
    boxes = [masks_to_boxes(mask[None] % 255) for mask in masks]
    labels = [label["class_labels"] - 1 for label in batch["labels"]]
    targets = [{"boxes": box, "labels": label} for box, label in zip(boxes, labels, strict=True)]
    model = nn.Sequential(nn.Identity())
    options = {"layers": "0", "permutations": 1, "progress": False}

    found = explain(model, [{"image": images, "bbox_xyxy": boxes, "label": labels}], **options).result

    assert found.regions == "segments"
    tiny.assert_same_result(found, explain(model, [(list(images), targets)], **options).result)


@pytest.mark.parametrize("filled", [4.5, 5.4, 6.0])
def test_cells_lie_evenly_on_an_image_that_ends_inside_one(filled):
    centres = (torch.arange(8) + 0.5).expand(1, 1, 2, 8)  # each cell holds its own place
    found = unpadded(centres, (1, filled / 8))[0, 0, 0]
    torch.testing.assert_close(found, (torch.arange(len(found)) + 0.5) * filled / len(found))
