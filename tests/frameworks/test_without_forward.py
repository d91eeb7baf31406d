"""Hugging Face's and torchvision's models, in modules that have no ``forward``."""

import lightning.pytorch as pl
import pytest
import torch
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.models import resnet
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator

from tests.frameworks import compare
from tests.frameworks.scenes import CLASSES, scenes

SIZES = ((32, 48), (48, 32), (32, 32), (48, 64))
BATCH = 16


class Transformer(pl.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model.train()

    def training_step(self, batch, batch_idx):
        return self.model(**batch).loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.model(**batch).loss, batch_size=len(batch["labels"]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


def test_vit(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = ViTConfig(image_size=32, patch_size=8, num_labels=CLASSES, hidden_dropout_prob=0.1, **sizes)
    data = scenes()
    items = [{"pixel_values": scene.image * 2 - 1, "labels": scene.label} for scene in data]
    fit = compare.fitting(
        tmp_path, train_dataloaders=DataLoader(items[:32], BATCH, shuffle=True), val_dataloaders=DataLoader(items, 60)
    )

    run = compare.train_twice(lambda: Transformer(ViTForImageClassification(config)), fit)

    assert {result.regions for result in run.snapshot.values()} == {"saliency"}
    compare.assert_reads_images(run, [scene.label for scene in data], compare.mean_of_patches)


def test_detr(tmp_path):
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    backbone = ResNetConfig(embedding_size=16, hidden_sizes=[24, 32, 40], depths=[1, 1, 1], layer_type="basic")
    config = DetrConfig(
        backbone_config=backbone,
        d_model=16,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        num_queries=4,
        num_labels=CLASSES,
    )
    processor = DetrImageProcessor(do_resize=False, do_rescale=False)

    def collate(items):
        annotations = [{"image_id": 0, "annotations": [_as_coco(scene)]} for scene in items]
        return processor([scene.image for scene in items], annotations=annotations, return_tensors="pt")

    data = scenes(160, SIZES)
    batches = list(DataLoader(data, BATCH, collate_fn=collate))
    assert not batches[0]["pixel_mask"].all()
    fit = compare.fitting(
        tmp_path,
        train_dataloaders=DataLoader(data[:32], BATCH, collate_fn=collate),
        val_dataloaders=DataLoader(data, BATCH, collate_fn=collate),
    )

    run = compare.train_twice(lambda: Transformer(DetrForObjectDetection(config)), fit)

    padded = [size.shape for batch in batches for size in batch["pixel_mask"]]
    masks = [_padded(scene.mask, size) for scene, size in zip(data, padded, strict=True)]
    compare.assert_reads_segments(run, masks, classes=[1, 2, 3])


def _as_coco(scene):
    left, top, right, bottom = scene.box
    width = right - left
    height = bottom - top
    return {"bbox": [left, top, width, height], "category_id": scene.label, "area": width * height}


def _padded(mask, size):
    return functional.pad(mask, (0, size[1] - mask.shape[1], 0, size[0] - mask.shape[0]), value=compare.IGNORED)


class Detector(pl.LightningModule):
    def __init__(self):
        super().__init__()
        body = torch.nn.Sequential()
        for stage, (before, after) in enumerate([(3, 8), (8, 12), (12, 16)], 1):
            shortcut = resnet.conv1x1(before, after, stride=2)
            body.add_module(f"layer{stage}", resnet.BasicBlock(before, after, stride=2, downsample=shortcut))
        self.model = FasterRCNN(
            BackboneWithFPN(body, {"layer2": "0", "layer3": "1"}, [12, 16], 8),
            min_size=36,
            max_size=64,
            rpn_anchor_generator=AnchorGenerator([[16], [24], [32]], [[1.0]] * 3),
            rpn_post_nms_top_n_train=8,
            rpn_post_nms_top_n_test=4,
            box_head=TwoMLPHead(8 * 7 * 7, 16),
            box_predictor=FastRCNNPredictor(16, CLASSES + 1),
        )

    def training_step(self, batch, batch_idx):
        return sum(self.model(*batch).values())

    def validation_step(self, batch, batch_idx):
        self.model(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def _as_lists(items):
    boxes = [torch.tensor([scene.box]).float() for scene in items]
    labels = [torch.tensor([scene.label + 1]) for scene in items]
    targets = [{"boxes": box, "labels": label} for box, label in zip(boxes, labels, strict=True)]
    return tuple(scene.image for scene in items), tuple(targets)


@pytest.mark.slow
def test_faster_rcnn(tmp_path):
    data = scenes(160, SIZES)
    loader = DataLoader(data, BATCH, collate_fn=_as_lists)
    train = DataLoader(data[:32], BATCH, collate_fn=_as_lists)

    run = compare.train_twice(Detector, compare.fitting(tmp_path, train_dataloaders=train, val_dataloaders=loader))

    resized = [run.module.model.transform.eval()(list(images))[0] for images, _ in loader]
    sizes = [(size, batch.tensors.shape[2:]) for batch in resized for size in batch.image_sizes]
    masks = []
    for scene, (size, padded) in zip(data, sizes, strict=True):
        mask = functional.interpolate(scene.mask[None, None].float(), size, mode="nearest-exact")[0, 0]
        masks.append(_padded(mask, padded))
    compare.assert_reads_segments(run, masks, classes=[0, 1, 2, 3])
