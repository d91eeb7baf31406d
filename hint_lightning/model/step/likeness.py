"""Compare a call's images with a batch's, whatever scale, size and order of axes the step has given them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import statistics_device

_SIDE = 16
_MOST_COLOURS = 4
_POOLS: dict[int, Callable[..., Tensor]] = {
    1: functional.adaptive_avg_pool1d,
    2: functional.adaptive_avg_pool2d,
    3: functional.adaptive_avg_pool3d,
}


def distance(images: Tensor, others: Tensor) -> float:
    """How far each image's colours are from those of its counterpart, where unrelated images are about 1 apart.

    Mirroring and cropping change an image's colour statistics little, so its views stay well below 1.
    """
    one, other = _standardised(images), _standardised(others)
    if one.shape[1] != other.shape[1]:
        one, other = one.mean(1, keepdim=True), other.mean(1, keepdim=True)
    apart = (_colours(one)[:, None] - _colours(other)[None]).norm(dim=2).cpu()
    own = apart.diagonal().sum()
    return float(own * (len(apart) - 1) / (apart.sum() - own).clamp_min(1e-12))


def correlations(images: Tensor, others: Tensor) -> Tensor:
    """``(images, others)``, on the CPU: how well small grey copies agree, place by place. NaN for a flat image."""
    one, other = _standardised(images), _standardised(others)
    if one.ndim != other.ndim:
        return torch.zeros(len(one), len(other), device="cpu")
    side = _SIDE if one.ndim < 5 else _SIDE // 2
    size = [min(side, *sides) for sides in zip(one.shape[2:], other.shape[2:], strict=True)]
    return _sketches(one, size) @ _sketches(other, size).T


def agreement(images: Tensor, others: Tensor) -> float:
    """The median of each image's `correlations` with its counterpart."""
    return float(correlations(images, others).diagonal().nanmedian())


def is_aligned(images: Tensor, others: Tensor) -> bool:
    """Say whether each pixel lies where it does in its counterpart. The size and the values may differ."""
    if images.shape == others.shape and torch.equal(images, others.to(images)):
        return True
    found = agreement(images, others)
    one, other = _channels_first(images), _channels_first(others)
    mirrored = [agreement(one.flip(axis), other) for axis in range(2, one.ndim)]
    least = 0.5 if one.shape[2:] == other.shape[2:] else 0.95
    return found > least and all(found >= score for score in mirrored)


def _channels_first(images: Tensor) -> Tensor:
    """``(images, channels, *size)``, with one to three axes of positions."""
    if images.ndim == 2 or (images.ndim == 3 and min(images.shape[1:]) > _MOST_COLOURS):
        return images[:, None]
    if images.shape[-1] <= _MOST_COLOURS < images.shape[1]:
        images = images.movedim(-1, 1)
    return images.flatten(1, max(1, images.ndim - 4))


def _standardised(images: Tensor) -> Tensor:
    values = _channels_first(images).float().nan_to_num(0, 0, 0)
    spread, mean = torch.std_mean(values, [0, *range(2, values.ndim)], correction=0, keepdim=True)
    return (values - mean) / spread.clamp_min(1e-12)


def _colours(images: Tensor) -> Tensor:
    return torch.cat(torch.std_mean(images.flatten(2), 2, correction=0), dim=1)


def _sketches(images: Tensor, size: list[int]) -> Tensor:
    grey = images.mean(1, keepdim=True).to(statistics_device(images.device))  # MPS pools only to a size's divisors
    small = _POOLS[len(size)](grey, size).flatten(1).cpu()
    centred = small - small.mean(1, keepdim=True)
    return centred / centred.norm(dim=1, keepdim=True)
