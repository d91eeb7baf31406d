"""A pretrained network's feature maps, for the perceptual loss and for the sketch encoder."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.data.folders import MEAN, STD


class PretrainedFeatures(nn.Module):
    """Lets a network that was trained on normalised images take ``(images, 3, H, W)`` in [-1, 1].

    It gives a list of feature maps, ``(images, channels, h, w)`` each.

    Args:
        network: Returns a feature map, or a list or dict of them, as ``timm.create_model(name, pretrained=True,
            features_only=True)`` does.
        mean: For each channel of images in [0, 1]; by default ImageNet's.
        std: Likewise.

    Example:
        >>> features = PretrainedFeatures(nn.Conv2d(3, 8, 4, stride=4))
        >>> [maps.shape for maps in features(torch.zeros(2, 3, 64, 64))]
        [torch.Size([2, 8, 16, 16])]
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, *, mean: Sequence[float] = MEAN, std: Sequence[float] = STD) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean)[:, None, None])
        self.register_buffer("std", torch.tensor(std)[:, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        normalised = (images / 2 + 0.5 - self.mean) / self.std
        return feature_list(self.network(normalised.contiguous(memory_format=torch.channels_last)))


def feature_list(output: Any) -> list[Tensor]:
    """A network's tensor, list or dict of features as a list."""
    if isinstance(output, Tensor):
        return [output]
    if isinstance(output, Mapping):
        return list(output.values())
    return list(output)
