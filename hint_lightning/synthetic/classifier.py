"""A small image classifier that trains in a minute on a CPU."""

from collections import OrderedDict
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional

__all__ = ["ImageClassifier", "small_cnn"]


def small_cnn(classes: int, *, width: int = 16) -> nn.Sequential:
    """Build a stem and three stages, at a half, a quarter and an eighth of the image's size.

    Example:
        >>> from hint_lightning.synthetic.classifier import small_cnn
        >>> [name for name, _ in small_cnn(classes=12).named_children()]
        ['stage1', 'stage2', 'stage3', 'head']
    """

    def unit(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    return nn.Sequential(
        OrderedDict(
            stage1=nn.Sequential(*unit(3, width), *unit(width, 2 * width, 2)),
            stage2=nn.Sequential(*unit(2 * width, 3 * width, 2), *unit(3 * width, 3 * width)),
            stage3=nn.Sequential(*unit(3 * width, 6 * width, 2), *unit(6 * width, 6 * width)),
            head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6 * width, classes)),
        )
    )


class ImageClassifier(LightningModule):
    """Trains `small_cnn`, or any other network, with cross-entropy. It knows nothing of the callbacks.

    Args:
        classes: How many.
        learning_rate: The peak of a one-cycle schedule.
        net: The network, in place of `small_cnn`.

    Example:
        >>> import torch
        >>> from hint_lightning.synthetic.classifier import ImageClassifier
        >>> ImageClassifier(classes=12)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 12])
    """

    def __init__(self, classes: int, learning_rate: float = 3e-3, net: nn.Module | None = None) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="net", logger=False)
        self.net = small_cnn(classes) if net is None else net

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.log("val/accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> Any:
        rate = self.hparams["learning_rate"]
        steps = max(8, int(self.trainer.estimated_stepping_batches))
        optimizer = torch.optim.AdamW(self.parameters(), rate)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
