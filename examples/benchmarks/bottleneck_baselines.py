"""What `bottleneck_ph2.py` sets beside the generative bottleneck. All are built on a pretrained ResNet-18."""

from collections.abc import Iterator

import numpy as np
import timm
import torch
from captum.attr import LayerGradCam
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torchvision.transforms import Normalize

from hint_lightning import explain
from hint_lightning.bottleneck import Prediction, RandomViews
from hint_lightning.data.folders import MEAN, STD
from hint_lightning.synthetic.plain_bottleneck import PlainBottleneck

Batch = dict[str, Tensor]


class OrdinaryBottleneck(PlainBottleneck):
    """The whole ResNet is fine-tuned on the concepts and classes, with the generative bottleneck's augmentation."""

    def __init__(self, *, concepts: int, classes: int) -> None:
        super().__init__(concepts=concepts, classes=classes)
        net = timm.create_model("resnet18.a1_in1k", pretrained=True)
        normalise = Normalize([2 * mean - 1 for mean in MEAN], [2 * std for std in STD])
        stem = nn.Sequential(normalise, net.conv1, net.bn1, net.act1, net.maxpool)
        self.blocks = nn.Sequential(stem, net.layer1, net.layer2, net.layer3, net.layer4)
        self.to_concepts[-1] = nn.Linear(net.num_features, concepts)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return super().training_step(batch | {"image": RandomViews()(batch["image"])}, batch_idx)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        parts = self.blocks, self.to_concepts, self.classifier
        optimizer = torch.optim.AdamW([{"params": part.parameters()} for part in parts], fused=True)
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [1e-3, 3e-3, 3e-2], steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


@torch.no_grad()
def probes(training: Batch, test: Batch) -> Iterator[Prediction]:
    """Logistic probes on the frozen network's pooled features, at three strengths, and classes from their output."""
    frozen = OrdinaryBottleneck(concepts=1, classes=2).blocks.eval()
    seen, unseen = (torch.cat([frozen(part).mean((2, 3)) for part in b["image"].split(16)]) for b in (training, test))
    for strength in (0.01, 0.1, 1):
        chances = []
        for column in training["concepts"].T:
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=strength)).fit(seen, column)
            chances.append(probe.predict_proba(torch.cat([seen, unseen]))[:, 1])
        fitted, held_out = np.split(np.stack(chances, 1), [len(seen)])
        classifier = LogisticRegression().fit(2 * fitted - 1, training["label"])
        yield Prediction(torch.tensor(held_out), torch.tensor(classifier.predict_log_proba(2 * held_out - 1)))


def grad_cam_maps(model: OrdinaryBottleneck, images: Tensor) -> Iterator[Tensor]:
    """``(images, concepts, h, w)`` for each stage, scaled to a peak of 1."""
    for stage in range(1, len(model.blocks)):
        with torch.no_grad():
            features = torch.cat([model.blocks[: stage + 1](part) for part in images.split(16)])
        rest = nn.Sequential(nn.Identity(), *model.blocks[stage + 1 :], model.to_concepts)
        cam, concepts = LayerGradCam(rest, rest[0]), range(model.classifier.in_features)
        maps = torch.cat([cam.attribute(features, target=k, relu_attributions=True).detach() for k in concepts], 1)
        yield maps / maps.amax((2, 3), keepdim=True).clamp_min(1e-12)


def hint_maps(model: OrdinaryBottleneck, training: Batch, images: Tensor, names: list[str]) -> Iterator[Tensor]:
    """``(images, concepts, H, W)`` in [0, 1] for each stage, from HINT's probes for the training images' labels."""
    batches = list(zip(training["image"].split(20), training["concepts"].split(20), strict=True))
    stages = [f"blocks.{stage}" for stage in range(1, len(model.blocks))]
    for result in explain(model, batches, layers=stages, attributes=names, permutations=1, progress=False).values():
        yield torch.stack([result.concept_maps(model, images, name) for name in names], 1)
