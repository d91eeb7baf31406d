"""Turn a model's normalised inputs back into pictures."""

import torch
from torch import Tensor
from torch.nn import functional


def channel_range(images: Tensor) -> Tensor:
    """The lowest and highest finite value of each channel of ``(images, channels, H, W)``, as ``(2, channels)``."""
    values = images.flatten(2).float()
    low = values.amin(2).nan_to_num(torch.inf, torch.inf, torch.inf)  # aminmax is ten times slower along an axis
    high = values.amax(2).nan_to_num(-torch.inf, -torch.inf, -torch.inf)
    return torch.stack([low.amin(0), high.amax(0)])


def widest_range(ranges: list[Tensor]) -> Tensor:
    """Merge results of `channel_range`."""
    stacked = torch.stack(ranges)
    return torch.stack([stacked[:, 0].amin(0), stacked[:, 1].amax(0)])


def natural_colours(images: Tensor, value_range: Tensor | None = None) -> Tensor:
    """Undo any per-channel normalisation, giving ``(images, 3, H, W)`` bytes.

    Over a set of photographs each channel reaches both black and full brightness, so its range gives away the
    normalisation. Values that already lie in [0, 1] are kept. One or two channels show as grey.

    Args:
        images: ``(images, channels, H, W)``.
        value_range: `channel_range` of as many of the data set's images as possible; by default, of these.
    """
    low, high = (channel_range(images) if value_range is None else value_range).to(images.device)[:, :, None, None]
    is_normalised = (low.min() < 0) | (high.max() > 1)
    scaled = torch.where(is_normalised, (images.float() - low) / (high - low).clamp_min(1e-12), images.float())
    shown = scaled[:, :3] if scaled.shape[1] >= 3 else scaled[:, :1].expand(-1, 3, -1, -1)
    return (shown.nan_to_num(0).clamp(0, 1) * 255).round().byte()


def shrink(images: Tensor, side: int) -> Tensor:
    """Scale ``(images, channels, H, W)`` down, if need be, so that the longer side is ``side``."""
    height, width = images.shape[-2:]
    scale = side / max(height, width)
    size = (max(1, round(height * scale)), max(1, round(width * scale)))
    return resize(images, size) if scale < 1 else images.float()


def stretch(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resample ``(images, *grid)`` to an input's size. A grid with fewer axes is the same all along the first ones."""
    maps = maps.reshape(len(maps), *[1] * (len(size) + 2 - maps.ndim), *maps.shape[1:])
    if len(size) == 2:
        return resize(maps, size)[:, 0]
    return functional.interpolate(maps.float(), size, mode="linear" if len(size) == 1 else "trilinear")[:, 0]


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resample ``(images, channels, h, w)`` smoothly, as float32."""
    if maps.shape[-2:] == size:
        return maps.float()
    return functional.interpolate(maps.float(), size, mode="bilinear", antialias=size[0] < maps.shape[-2])
