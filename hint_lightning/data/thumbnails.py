"""Small copies of the probed images, for the pictures that are made once the run has ended."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.colours import channel_range, natural_colours, shrink, widest_range
from hint_lightning.data.selection import Indices

SIDE = 112

Place = tuple[int, float, float, float]  # an image's number; a square's centre (y, x) and side, as shares of the image


class Thumbnails:
    """Holds images as bytes. Their natural colours are known only after the last one, from `final`."""

    def __init__(self, side: int = SIDE) -> None:
        self._side = side
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}
        self._range: Tensor | None = None

    def update(self, images: Tensor, ordinals: Indices, wanted: Indices) -> None:
        """Keep the images at the ``wanted`` indices of a batch. Inputs that are not pictures are ignored."""
        if images.ndim == 3:
            images = images[:, None]
        if images.ndim != 4:
            return
        value_range = channel_range(images[:, :3])
        self._range = value_range if self._range is None else widest_range([self._range, value_range])
        if not len(wanted):
            return
        chosen = images[:, :3]
        if len(wanted) < len(images):
            chosen = chosen[from_host(wanted, images.device)]
        small = shrink(chosen, self._side)
        low, high = value_range[:, :, None, None]
        packed = ((small - low) * (255 / (high - low))).nan_to_num_(0).round_().clamp_(0, 255).byte()
        self._kept |= {int(n): (image, value_range) for n, image in zip(ordinals[wanted], packed, strict=True)}

    def final(self, ranks: Ranks) -> "Thumbnails | None":
        """Move to the CPU and agree on the data's range of values; None without pictures. This is a collective call."""
        parts = to_host([part for pair in self._kept.values() for part in pair])
        self._kept = dict(zip(self._kept, zip(parts[::2], parts[1::2], strict=True), strict=True))
        own_range = None if self._range is None else self._range.cpu()
        ranges = [part for part in ranks.gather(own_range) if part is not None]
        if not ranges:
            return None
        self._range = widest_range(ranges)
        return self

    @property
    def numbers(self) -> list[int]:
        """The images that this rank holds."""
        return list(self._kept)

    def picture(self, ordinal: int) -> Tensor:
        """One image as ``(3, h, w)`` bytes in natural colours."""
        packed, value_range = self._kept[ordinal]
        return self._coloured(packed[None].to(value_range), value_range[None])[0]

    def patches(self, places: Sequence[Place], side: int) -> Tensor:
        """Cut squares out of the images, and scale them to ``(places, 3, side, side)`` bytes in natural colours."""
        by_shape = defaultdict(list)
        for index, place in enumerate(places):
            by_shape[self._kept[place[0]][0].shape, place[3]].append(index)
        patches = torch.zeros(len(places), 3, side, side, dtype=torch.uint8, device="cpu")
        for indices in by_shape.values():
            packed, ranges = zip(*(self._kept[places[index][0]] for index in indices), strict=True)
            squares = _squares(packed, np.array([places[index][1:] for index in indices]))
            scaled = functional.interpolate(squares, (side, side), mode="bilinear", antialias=True)  # fastest in bytes
            ends = torch.tensor([0.0, 255.0], device="cpu").expand(len(scaled), scaled.shape[1], 1, 2)
            black, white = self._coloured(ends, torch.stack(ranges)).float().split(1, dim=3)
            if scaled.shape[1] != 3:
                scaled = scaled[:, :1]
            patches[indices] = scaled.expand(-1, 3, -1, -1).float().mul_((white - black) / 255).add_(black + 0.5).byte()
        return patches

    def _coloured(self, packed: Tensor, ranges: Tensor) -> Tensor:
        low, high = ranges[..., None, None].unbind(1)
        return natural_colours(torch.addcmul(low, packed, (high - low) / 255), self._range)


def _squares(images: Sequence[Tensor], places: np.ndarray) -> Tensor:
    """Cut from images of one size at ``(images, 3)`` centres and sides, of which the sides are alike."""
    size = np.array(images[0].shape[1:])
    length = max(1, round(places[0, 2] * size.min()))
    corners = (places[:, :2] * size - length / 2).round().clip(0, size - length).astype(int).tolist()
    squares = [image.numpy()[:, y : y + length, x : x + length] for image, (y, x) in zip(images, corners, strict=True)]
    return torch.from_numpy(np.stack(squares))
