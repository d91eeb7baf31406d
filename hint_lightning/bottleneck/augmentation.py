"""Random changes that make a few hundred images go further. Each image of a batch gets its own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.bottleneck.batches import shape_or_type
from hint_lightning.core.errors import ConfigurationError

Augment = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class RandomViews:
    """Turns ``(images, channels, H, W)`` in [-1, 1] into other photographs that might have been taken.

    Attributes:
        upright: Mirror left to right only. Otherwise also mirror top to bottom, and turn squares by quarter turns.
        zoom: Crop up to this share off the height and the width, at a random place.
        colour: Scale the brightness by up to this share, and each channel by up to a third of it.

    Example:
        >>> RandomViews(colour=0.1)(torch.zeros(4, 3, 32, 32)).shape
        torch.Size([4, 3, 32, 32])
    """

    upright: bool = False
    zoom: float = 0.2
    colour: float = 0.0

    def __post_init__(self) -> None:
        for option in ("zoom", "colour"):
            if not 0 <= getattr(self, option) < 1:
                raise ConfigurationError(f"{option} must be at least 0 and below 1; got {getattr(self, option)!r}.")

    def __call__(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        sides = 1 - self.zoom * torch.rand(count, 2, device=images.device)
        mirrors = _noise(images, 2).sign()
        if self.upright:
            mirrors[:, 1] = 1
        matrices = torch.diag_embed(sides * mirrors)
        if height == width and not self.upright:
            matrices = torch.where(_noise(images, 1, 1) > 0, matrices.flip(2), matrices)
        views = _resample(images, matrices, (1 - sides) * _noise(images, 2))
        gains = 1 + self.colour * (_noise(images, 1, 1, 1) + _noise(images, channels, 1, 1) / 3)
        return ((views + 1) * gains - 1).clamp(-1, 1).to(images.dtype)


def differentiable_augment(images: Tensor) -> Tensor:
    """Disguise images from a discriminator, so that it cannot learn a small data set by heart.

    This follows DiffAugment (Zhao et al., 2020): random brightness, saturation and contrast, a shift of up to an
    eighth, and a blanked rectangle of half the height and width. Real and generated images get the same treatment and
    gradients pass through it, so the generator does not learn to draw it.

    Args:
        images: ``(images, channels, H, W)`` in about [-1, 1].

    Example:
        >>> differentiable_augment(torch.zeros(4, 3, 32, 32, requires_grad=True)).requires_grad
        True
    """
    changed = images + _noise(images, 1, 1, 1) / 2
    for axes, reach in (((1,), 1.0), ((1, 2, 3), 0.5)):  # saturation, then contrast
        mean = changed.mean(axes, keepdim=True)
        changed = mean + (changed - mean) * (1 + reach * _noise(images, 1, 1, 1))
    across, down = (_noise(images, 2) / 8).unbind(1)
    changed = _shifted(_shifted(changed, across, 3), down, 2)
    rows = _random_half(images, images.shape[-2])
    columns = _random_half(images, images.shape[-1])
    return changed.masked_fill(rows[..., None] & columns[..., None, :], 0).to(images.dtype)


def augmented(images: Tensor, augment: Augment | None) -> Tensor:
    """Apply a user's augmentation, if there is one."""
    if augment is None:
        return images
    changed = augment(images)
    if not isinstance(changed, Tensor) or changed.shape != images.shape:
        got = shape_or_type(changed)
        raise ConfigurationError(f"An augmentation must keep the images' shape, {tuple(images.shape)}; got {got}.")
    return changed


def _noise(images: Tensor, *shape: int) -> Tensor:
    """Uniform in [-1, 1], ``(images, *shape)``."""
    return 2 * torch.rand(len(images), *shape, device=images.device) - 1


def _random_half(images: Tensor, side: int) -> Tensor:
    """For each image, a boolean span of half the side, at a random place. It may be cut off at a border."""
    places = torch.linspace(-1, 1, side, device=images.device)
    return (places - _noise(images, 1, 1)).abs() < 0.5


def _shifted(images: Tensor, shares: Tensor, axis: int) -> Tensor:
    """Move each image by its share of a side, and fill up with zeros. It moves by whole pixels: blending hides blur.

    The gradient of ``grid_sample`` has no deterministic kernel on a GPU.
    """
    side = images.shape[axis]
    sources = torch.arange(side, device=images.device) + (shares[:, None] * side).round().long()
    sources = sources[:, None, None].movedim(3, axis)
    moved = images.gather(axis, sources.clamp(0, side - 1).expand_as(images))
    return moved.masked_fill((sources < 0) | (sources >= side), 0)


def _resample(images: Tensor, matrices: Tensor, shifts: Tensor) -> Tensor:
    """Read each image at ``matrix @ (x, y) + shift``, where x and y run from -1 to 1."""
    with torch.autocast(images.device.type, enabled=False):  # half precision cannot tell neighbouring pixels apart
        transforms = torch.cat([matrices, shifts[..., None]], 2)
        grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
        return functional.grid_sample(images.float(), grid, "bilinear", "border", align_corners=False)
