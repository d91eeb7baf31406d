"""A style-based generator and its discriminator, after StyleGAN2."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from hint_lightning.bottleneck.layers import (
    Convolution,
    Dense,
    ModulatedConvolution,
    ResidualDown,
    activate,
    stage_widths,
    style_count,
    upsample,
)


class StyleGenerator(nn.Module):
    """Draws images in about [-1, 1] from W+ latents.

    In eval mode the noise inputs are fixed, so that two images differ only through their latents.

    Args:
        size: Height and width of the images: 32, 64, 128 or 256.
        latent_size: The numbers in each layer of W+.
        channels: The width of the coarse stages. The last two stages have a half and a quarter of it.
        mapping_depth: The layers of the mapping network.

    Example:
        >>> generator = StyleGenerator(size=32, latent_size=16)
        >>> latents = generator.map(torch.randn(2, 16))
        >>> latents.shape, generator(latents).shape
        (torch.Size([2, 8, 16]), torch.Size([2, 3, 32, 32]))
    """

    def __init__(self, *, size: int = 32, latent_size: int = 32, channels: int = 32, mapping_depth: int = 2) -> None:
        super().__init__()
        widths = stage_widths(size, channels)
        self.size = size
        self.latent_size = latent_size
        self.styles = style_count(size)
        self.mapping = nn.Sequential(
            *(Dense(latent_size, latent_size, activated=True, rate=0.01) for _ in range(mapping_depth))
        )
        self.constant = nn.Parameter(torch.randn(1, widths[4], 4, 4))
        self.convolutions = nn.ModuleList([StyleLayer(widths[4], widths[4], latent_size, 4)])
        for coarse, fine in pairwise(widths):
            self.convolutions.append(StyleLayer(widths[coarse], widths[fine], latent_size, fine))
            self.convolutions.append(StyleLayer(widths[fine], widths[fine], latent_size, fine))
        self.to_rgb = nn.ModuleList(ToRgb(width, latent_size) for width in widths.values())

    def map(self, noise: Tensor) -> Tensor:
        """Map normal noise, ``(images, latent_size)``, to W+, ``(images, styles, latent_size)``."""
        latent = self.mapping(functional.rms_norm(noise, noise.shape[-1:]))
        return latent[:, None].expand(-1, self.styles, -1)

    @torch.no_grad()
    def mean_latent(self) -> Tensor:
        """The centre of W+, ``(styles, latent_size)``, from a fixed sample."""
        noise = torch.randn(4096, self.latent_size, generator=torch.Generator().manual_seed(0), device="cpu")
        return self.map(noise.to(self.constant)).mean(0)

    def forward(self, latents: Tensor) -> Tensor:
        """Draw ``(images, 3, size, size)`` from ``(images, styles, latent_size)``."""
        styles = latents.unbind(1)
        features = self.constant.expand(len(latents), -1, -1, -1).contiguous(memory_format=torch.channels_last)
        features = self.convolutions[0](features, styles[0])
        images = self.to_rgb[0](features, styles[1])
        for stage in range(1, len(self.to_rgb)):
            features = self.convolutions[2 * stage - 1](upsample(features), styles[2 * stage - 1])
            features = self.convolutions[2 * stage](features, styles[2 * stage])
            images = upsample(images) + self.to_rgb[stage](features, styles[2 * stage + 1])
        return images


class Discriminator(nn.Module):
    """A residual discriminator. Once trained, its ``trunk`` can serve as the perceptual network.

    Args:
        size: Height and width of the images.
        channels: The width of the coarse stages.

    Example:
        >>> Discriminator(size=32)(torch.zeros(2, 3, 32, 32)).shape
        torch.Size([2])
    """

    def __init__(self, *, size: int = 32, channels: int = 32) -> None:
        super().__init__()
        widths = list(reversed(stage_widths(size, channels).values()))
        self.trunk = _Trunk(widths)
        self.head = nn.Sequential(
            Convolution(widths[-1] + 1, channels),
            nn.Flatten(),
            Dense(16 * channels, channels, activated=True),
            Dense(channels, 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        """The logit that each image is real, ``(images,)``."""
        features = self.trunk(images)[-1]
        # Showing the batch's variety to the discriminator discourages mode collapse.
        variety = (features.var(0, correction=0) + 1e-8).sqrt().mean().expand(len(features), 1, 4, 4)
        return self.head(torch.cat([features, variety], 1))[:, 0]


class _Trunk(nn.Module):
    """The discriminator's blocks. It gives each one's output, from fine to coarse."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.from_rgb = Convolution(3, widths[0], kernel=1)
        self.blocks = nn.ModuleList(ResidualDown(*pair) for pair in pairwise(widths))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.from_rgb(images.contiguous(memory_format=torch.channels_last))]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return maps[1:]


class StyleLayer(nn.Module):
    """A modulated convolution with a noise input, which is fixed in eval mode."""

    fixed_noise: Tensor

    def __init__(self, inputs: int, outputs: int, latent_size: int, resolution: int) -> None:
        super().__init__()
        self.convolution = ModulatedConvolution(inputs, outputs, latent_size, kernel=3, demodulate=True)
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("fixed_noise", torch.randn(1, 1, resolution, resolution))

    def forward(self, features: Tensor, latent: Tensor) -> Tensor:
        noise = torch.randn_like(features[:, :1]) if self.training else self.fixed_noise
        return activate(self.convolution(features, latent) + (self.bias + self.noise_strength * noise))


class ToRgb(nn.Module):
    """Turns a stage's features into its part of the image."""

    def __init__(self, inputs: int, latent_size: int) -> None:
        super().__init__()
        self.convolution = ModulatedConvolution(inputs, 3, latent_size, kernel=1, demodulate=False)
        self.bias = nn.Parameter(torch.zeros(3, 1, 1))
        # The stages' images add up; a quiet start keeps the sum inside the range of real images.
        self.convolution.scale *= 0.25

    def forward(self, features: Tensor, latent: Tensor) -> Tensor:
        return self.convolution(features, latent) + self.bias
