"""An encoder and a generator for a few hundred photographs, which need no adversarial training.

Their latent has two parts. Its first layers hold a *sketch*: a grey copy of the image at a quarter of its size, with
brightness and contrast taken out. Its last six layers are *styles*, computed from a pretrained network's features
averaged over the image. The generator paints the sketch as the styles say. Concepts are read from the styles alone, so
a counterfactual changes how things look and leaves them where they are.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from hint_lightning.bottleneck.batches import read_images
from hint_lightning.bottleneck.generator import StyleLayer, ToRgb
from hint_lightning.bottleneck.layers import Convolution, Dense, check_size, stage_widths, upsample
from hint_lightning.bottleneck.pretrained import feature_list
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.model.network import Network

_SHRINK = 4  # how many times smaller than the image the sketch is
_STYLES = 6
_LATENT_SIZE = 64
_IMAGES_AT_ONCE = 32


class SketchGenerator(nn.Module):
    """Draws ``(images, 3, size, size)`` in about [-1, 1] from a `SketchEncoder`'s latents.

    Args:
        size: Height and width of the images: 32, 64, 128 or 256.
        channels: The width of the first of its three stages. The others have a half and a quarter of it.

    Attributes:
        styles: The layers of a latent, with those of the sketch.
        sketch_layers: How many of them hold the sketch. A `ConceptBottleneck` reads no concept from those.

    Example:
        >>> generator = SketchGenerator(size=64)
        >>> generator(torch.zeros(2, generator.styles, generator.latent_size)).shape
        torch.Size([2, 3, 64, 64])
    """

    def __init__(self, *, size: int = 64, channels: int = 48) -> None:
        super().__init__()
        stages = list(stage_widths(size, channels).items())[-3:]
        self.size = size
        self.latent_size = _LATENT_SIZE
        self.sketch_layers = (size // _SHRINK) ** 2 // _LATENT_SIZE
        self.styles = self.sketch_layers + _STYLES
        self.from_sketch = Convolution(1, channels, kernel=5)
        self.convolutions = nn.ModuleList()
        inputs = channels
        for resolution, width in stages:
            self.convolutions.append(StyleLayer(inputs, width, _LATENT_SIZE, resolution))
            self.convolutions.append(StyleLayer(width, width, _LATENT_SIZE, resolution))
            inputs = width
        self.to_rgb = nn.ModuleList(ToRgb(width, _LATENT_SIZE) for _, width in stages)

    def forward(self, latents: Tensor) -> Tensor:
        sketches = latents[:, : self.sketch_layers].reshape(len(latents), 1, self.size // _SHRINK, -1)
        styles = latents[:, self.sketch_layers :].unbind(1)
        features = self.from_sketch(sketches).contiguous(memory_format=torch.channels_last)
        drawn = []
        for stage, to_rgb in enumerate(self.to_rgb):
            if stage > 0:
                features = upsample(features)
            features = self.convolutions[2 * stage](features, styles[2 * stage])
            features = self.convolutions[2 * stage + 1](features, styles[2 * stage + 1])
            drawn.append(to_rgb(features, styles[2 * stage + 1]))
        coarse, middle, fine = drawn
        return upsample(upsample(coarse) + middle) + fine


class SketchEncoder(nn.Module):
    """Encodes ``(images, 3, size, size)`` in [-1, 1] as a sketch and six styles, ``(images, layers, 64)``.

    It learns one linear map, so it has little means to learn the training images by heart. Call `calibrate` before
    training; a checkpoint keeps what that measured.

    Args:
        trunk: Maps such images to feature maps, as `PretrainedFeatures` does. It stays frozen and in eval mode.
        size: Height and width of the images, as given to the `SketchGenerator`.

    Example:
        >>> images = 2 * torch.rand(8, 3, 64, 64) - 1
        >>> encoder = SketchEncoder(nn.Conv2d(3, 8, 4, stride=4), size=64).calibrate(images)
        >>> encoder(images).shape
        torch.Size([8, 10, 64])
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, trunk: nn.Module, *, size: int = 64) -> None:
        super().__init__()
        check_size(size)
        self.trunk = trunk.requires_grad_(False)
        self.size = size
        count = self._pooled(Network(trunk).to_model(torch.zeros(1, 3, size, size))).shape[1]
        self.to_styles = Dense(count, _STYLES * _LATENT_SIZE, rate=0.3)  # slow, so that weak features keep their say
        self.register_buffer("centre", torch.zeros(count))
        self.register_buffer("scale", torch.zeros(count))

    def calibrate(self, images: Tensor) -> Self:
        """Measure each feature's mean and spread on training images, ``(images, 3, size, size)``."""
        parts = read_images(images).split(_IMAGES_AT_ONCE)
        features = torch.cat([self._pooled(part.to(self.scale)) for part in parts])
        spread, centre = torch.std_mean(features, dim=0, correction=0)
        if not spread.mean() > 1e-6 * centre.abs().mean():
            raise ConfigurationError("calibrate needs images that differ, and a trunk whose features are finite.")
        self.centre.copy_(centre)
        self.scale.copy_(spread + spread.mean() / 10)  # a feature that hardly varied here must not explode later
        return self

    def forward(self, images: Tensor) -> Tensor:
        if not self.scale.any():
            raise ConfigurationError("Call the SketchEncoder's calibrate(training_images), or load a checkpoint.")
        styles = self.to_styles((self._pooled(images) - self.centre) / self.scale) / 2
        sketches = functional.instance_norm(functional.avg_pool2d(images.mean(1, keepdim=True), _SHRINK))
        return torch.cat([sketches.flatten(1), styles], 1).unflatten(1, (-1, _LATENT_SIZE))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw everything but the trunk."""
        self.to_styles.requires_grad_(requires_grad)
        return self

    @torch.no_grad()
    def _pooled(self, images: Tensor) -> Tensor:
        """The trunk's features, averaged over each image, as ``(images, features)``."""
        if images.shape[1:] != (3, self.size, self.size):
            raise ConfigurationError(
                f"The encoder takes images of shape {(3, self.size, self.size)}; got {tuple(images.shape[1:])}. "
                f"Resize the data, or set the encoder's size."
            )
        maps = feature_list(self.trunk.eval()(images))
        if not maps or any(part.ndim != 4 for part in maps):
            raise ConfigurationError(
                f"The trunk must return feature maps, (images, channels, h, w); got the shapes "
                f"{[tuple(part.shape) for part in maps]}. With timm, pass features_only=True."
            )
        return torch.cat([part.mean((2, 3)) for part in maps], 1)
