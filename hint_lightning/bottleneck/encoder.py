"""A feature-pyramid encoder into W+, after pixel2style2pixel (pSp)."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from hint_lightning.bottleneck.layers import Convolution, Dense, ResidualDown, stage_widths, style_count, upsample


class PyramidEncoder(nn.Module):
    """Finds the W+ latents of images in [-1, 1].

    The pyramid has maps at 1/16, 1/8 and 1/4 of the image's size. Styles 0-2 read the coarsest, 3-6 the middle one
    and the rest the finest, each through its own stack of strided convolutions.

    Args:
        size: Height and width of the images: 32, 64, 128 or 256.
        latent_size: The numbers in each layer of W+.
        channels: The width of the pyramid.
        mean_latent: The generator's ``mean_latent()``. The encoder predicts an offset from it.

    Example:
        >>> PyramidEncoder(size=32, latent_size=16)(torch.zeros(2, 3, 32, 32)).shape
        torch.Size([2, 8, 16])
    """

    mean_latent: Tensor

    def __init__(
        self, *, size: int = 32, latent_size: int = 32, channels: int = 32, mean_latent: Tensor | None = None
    ) -> None:
        super().__init__()
        widths = [stage_widths(size, channels)[size // shrink] for shrink in (1, 2, 4)]
        self.stem = nn.Sequential(Convolution(3, widths[0]), *(ResidualDown(*pair) for pair in pairwise(widths)))
        self.down = nn.ModuleList(ResidualDown(channels, channels) for _ in range(2))
        self.lateral = nn.ModuleList(Convolution(channels, channels, kernel=1) for _ in range(2))
        self.levels = [_pyramid_level(style) for style in range(style_count(size))]
        self.heads = nn.ModuleList(_style_head(size // 16 * 2**level, channels, latent_size) for level in self.levels)
        self.register_buffer("mean_latent", torch.zeros(len(self.levels), latent_size))
        if mean_latent is not None:
            self.mean_latent.copy_(mean_latent)

    def forward(self, images: Tensor) -> Tensor:
        """Encode ``(images, 3, size, size)`` as ``(images, styles, latent_size)``."""
        fine = self.stem(images.contiguous(memory_format=torch.channels_last))
        middle = self.down[0](fine)
        pyramid = [self.down[1](middle)]
        for lateral, features in zip(self.lateral, (middle, fine), strict=True):
            pyramid.append(upsample(pyramid[-1]) + lateral(features))
        offsets = [head(pyramid[level]) for head, level in zip(self.heads, self.levels, strict=True)]
        return self.mean_latent + torch.stack(offsets, 1)


def _pyramid_level(style: int) -> int:
    """Which map a style reads, from 0 for the coarsest."""
    if style < 3:
        return 0
    if style < 7:
        return 1
    return 2


def _style_head(resolution: int, channels: int, latent_size: int) -> nn.Module:
    """Halve a map down to one position, and turn that into a style."""
    halvings = (Convolution(channels, channels, stride=2) for _ in range(int(math.log2(resolution))))
    return nn.Sequential(*halvings, nn.Flatten(), Dense(channels, latent_size))
