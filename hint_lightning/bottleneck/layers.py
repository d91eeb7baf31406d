"""The building blocks of a style-based network, with equalized learning rates."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hint_lightning.core.errors import ConfigurationError, check_count

SIZES = (32, 64, 128, 256)
_SLOPE = 0.2
_RELU_GAIN = math.sqrt(2)


def check_size(size: int) -> None:
    """Refuse a side that the networks cannot have."""
    if size not in SIZES:
        raise ConfigurationError(f"size must be one of {SIZES}; got {size!r}.")


def stage_widths(size: int, channels: int) -> dict[int, int]:
    """Map each resolution from 4 to ``size`` to its channel count, which halves at each of the last two."""
    check_size(size)
    check_count("channels", channels, minimum=4)
    resolutions = [2**power for power in range(2, size.bit_length())]
    return {resolution: min(channels, channels * size // (4 * resolution)) for resolution in resolutions}


def style_count(size: int) -> int:
    """The number of layers in W+ for images of this size: 8 at 32 px, 14 at 256 px."""
    return 2 * int(math.log2(size)) - 2


def activate(features: Tensor) -> Tensor:
    """The leaky ReLU. Its gain is folded into the weights of the layer before it."""
    return functional.leaky_relu(features, _SLOPE)


def upsample(features: Tensor) -> Tensor:
    """Double the height and width."""
    return functional.interpolate(features, scale_factor=2, mode="bilinear")


class Dense(nn.Module):
    """A linear layer whose weights are stored at unit variance and scaled when used."""

    def __init__(self, inputs: int, outputs: int, *, activated: bool = False, rate: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.zeros(outputs))
        gain = _RELU_GAIN if activated else 1.0
        self.scale = rate * gain / math.sqrt(inputs)
        self.activated = activated
        self.rate = rate

    def forward(self, features: Tensor) -> Tensor:
        features = functional.linear(features, self.weight * self.scale, self.bias * self.rate)
        return activate(features) if self.activated else features


class Convolution(nn.Module):
    """An activated convolution whose weights are stored at unit variance and scaled when used."""

    def __init__(self, inputs: int, outputs: int, *, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.scale = _RELU_GAIN / math.sqrt(inputs * kernel**2)
        self.stride = stride
        self.padding = kernel // 2

    def forward(self, features: Tensor) -> Tensor:
        return activate(functional.conv2d(features, self.weight * self.scale, self.bias, self.stride, self.padding))


class ModulatedConvolution(nn.Module):
    """A convolution whose input channels are scaled by a style, as in StyleGAN2.

    Scaling the activations before and after one shared convolution equals giving each image its own weights,
    and avoids a grouped convolution.
    """

    def __init__(self, inputs: int, outputs: int, latent_size: int, *, kernel: int, demodulate: bool) -> None:
        super().__init__()
        self.affine = Dense(latent_size, inputs)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.scale = 1 / math.sqrt(inputs * kernel**2)
        self.demodulate = demodulate

    def forward(self, features: Tensor, latent: Tensor) -> Tensor:
        """Convolve ``(images, inputs, H, W)`` under one latent for each image, ``(images, latent_size)``."""
        style = self.affine(latent) + 1
        weight = self.weight * self.scale
        features = functional.conv2d(features * style[:, :, None, None], weight, padding=weight.shape[-1] // 2)
        if not self.demodulate:
            return features
        variance = style.square() @ weight.square().sum((2, 3)).T
        return features * (_RELU_GAIN * (variance + 1e-8).rsqrt())[:, :, None, None]


class ResidualDown(nn.Module):
    """A residual block that halves the height and width."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(Convolution(inputs, outputs, stride=2), Convolution(outputs, outputs))
        self.skip = nn.Sequential(nn.AvgPool2d(2), Convolution(inputs, outputs, kernel=1))

    def forward(self, features: Tensor) -> Tensor:
        return (self.branch(features) + self.skip(features)) * math.sqrt(0.5)
