"""A small U-Net, to stand in for a user's segmentation model."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional

__all__ = ["UNet"]


class UNet(LightningModule):
    """Three steps down and three up. It trains on ``(images, masks)`` batches, in which 255 is unlabelled.

    Example:
        >>> import torch
        >>> from hint_lightning.synthetic.unet import UNet
        >>> UNet(classes=5)(torch.rand(2, 3, 16, 16)).shape
        torch.Size([2, 5, 16, 16])
    """

    def __init__(self, classes: int, width: int = 16) -> None:
        super().__init__()
        self.stem = _block(3, width)
        self.down1 = _block(width, 2 * width)
        self.down2 = _block(2 * width, 4 * width)
        self.down3 = _block(4 * width, 8 * width)
        self.up3 = _block(12 * width, 4 * width)
        self.up2 = _block(6 * width, 2 * width)
        self.up1 = _block(3 * width, width)
        self.out = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.stem(images)]
        for block in (self.down1, self.down2, self.down3):
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for block, skip in zip((self.up3, self.up2, self.up1), reversed(skips), strict=True):
            features = block(torch.cat([skip, functional.interpolate(features, skip.shape[2:])], dim=1))
        return self.out(features)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return functional.cross_entropy(self(batch[0]), batch[1].long(), ignore_index=255)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )
