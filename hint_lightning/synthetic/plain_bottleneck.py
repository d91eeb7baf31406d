"""An ordinary convolutional concept bottleneck, to set beside the generative one."""

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from hint_lightning.bottleneck import Prediction
from hint_lightning.bottleneck.inversion import annealed_adam
from hint_lightning.bottleneck.model import concept_loss, label_loss


class PlainBottleneck(LightningModule):
    """Four convolutional blocks, global pooling, concept logits, and a linear classifier on the concepts."""

    def __init__(self, *, concepts: int, classes: int) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.blocks = nn.Sequential(_block(3, 16, pool=True), _block(16, 32, pool=True), _block(32, 32), _block(32, 32))
        self.to_concepts = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, concepts))
        self.classifier = nn.Linear(concepts, classes)

    def forward(self, images: Tensor) -> Tensor:
        """The concept logits, ``(images, concepts)``."""
        return self.to_concepts(self.blocks(images.contiguous(memory_format=torch.channels_last)))

    def predict(self, images: Tensor) -> Prediction:
        """Predict concepts and classes."""
        concepts = self(images).sigmoid()
        return Prediction(concepts, self.classifier(2 * concepts - 1))

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        logits = self(batch["image"])
        classes = self.classifier(2 * logits.sigmoid() - 1)
        loss = label_loss(classes, batch["label"]) + concept_loss(logits, batch["concepts"])
        self.log("train/loss", loss)
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return annealed_adam(self.parameters(), 0.02, self.trainer)


def _block(inputs: int, outputs: int, *, pool: bool = False) -> nn.Module:
    layers = [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.MaxPool2d(2) if pool else nn.Identity())
