"""Paste parts of pictures into others, and cover them."""

import torch
from torch import Tensor
from torch.nn import functional


def paste(hosts: Tensor, donors: Tensor, masks: Tensor) -> Tensor:
    """Take the donors' pixels inside ``(images, H, W)`` masks, and the hosts' outside."""
    return torch.where(masks[:, None], donors, hosts)


def grow(masks: Tensor, pixels: int = 1) -> Tensor:
    """Widen ``(images, H, W)`` masks on all sides."""
    paddings = {1: (0, 0, pixels, pixels), 2: (pixels, pixels)}
    for axis, padding in paddings.items():
        padded = functional.pad(masks, padding)
        for shift in range(2 * pixels + 1):
            masks = masks | padded.narrow(axis, shift, masks.shape[axis])
    return masks


def cover(pictures: Tensor, masks: Tensor) -> Tensor:
    """Fill the masked parts smoothly from their surroundings. A flat colour would be a new mark."""
    known = (~masks[:, None]).to(pictures.dtype)
    weighted = torch.cat([pictures * known, known], dim=1).contiguous(memory_format=torch.channels_last)
    return paste(pictures, _filled(weighted), masks)


def squares(centres: Tensor, size: tuple[int, ...], share: float = 0.25) -> Tensor:
    """Mask a square, that share of the picture wide, at each of ``(images, 2)`` centres (y, x) from 0 to 1."""
    spans = []
    for centre, length in zip(centres.unbind(1), size, strict=True):
        side = int(length * share)
        start = (centre * length - side / 2).round().clamp(0, length - side)[:, None]
        places = torch.arange(length, device=centres.device)
        spans.append((places >= start) & (places < start + side))
    rows, columns = spans
    return rows[:, :, None] & columns[:, None]


def _filled(weighted: Tensor) -> Tensor:
    """Where little is known, take the answer from a picture of half the size. The last channel holds the weights."""
    sums = weighted[:, :-1]
    weights = weighted[:, -1:]
    size = weighted.shape[2:]
    own = sums / weights.clamp_min(1e-6)
    if max(size) == 1:
        return own
    halved = functional.avg_pool2d(weighted, [min(2, side) for side in size], ceil_mode=True)
    coarse = functional.interpolate(_filled(halved), size, mode="bilinear")
    return coarse.lerp(own, (2 * weights).clamp_max(1))
