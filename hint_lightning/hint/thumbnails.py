"""Small copies of the probed images, for the pictures that are made once the run has ended."""

import torch
from torch import Tensor

from hint_lightning.core.colours import channel_range, natural_colours, shrink, widest_range
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import Indices

SIDE = 112


class Thumbnails:
    """Holds images as bytes on the CPU. Their natural colours are known only after the last one, from `settle`."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}
        self._range: Tensor | None = None

    def update(self, images: Tensor, ordinals: Indices, wanted: Indices) -> None:
        """Keep the images at the ``wanted`` indices of a batch. Inputs that are not pictures are ignored."""
        images = images[:, None] if images.ndim == 3 else images
        if images.ndim != 4:
            return
        value_range = channel_range(images[:, :3])
        self._range = value_range if self._range is None else widest_range([self._range, value_range])
        if not len(wanted):
            return
        small = shrink(images[:, :3] if len(wanted) == len(images) else images[wanted.tolist(), :3], SIDE)
        low, high = value_range[:, :, None, None]
        packed = ((small - low) * (255 / (high - low))).nan_to_num_(0).round_().clamp_(0, 255).byte()
        packed = packed.to("cpu", non_blocking=packed.is_cuda)
        self._kept |= {int(n): (image, value_range) for n, image in zip(ordinals[wanted], packed, strict=True)}

    def settle(self, ranks: Ranks) -> bool:
        """Agree on the data set's range of values, and say whether there are pictures. This is a collective call."""
        ranges = [part for part in ranks.gather(None if self._range is None else self._range.cpu()) if part is not None]
        self._range = widest_range(ranges) if ranges else None
        return bool(ranges)

    def picture(self, ordinal: int) -> Tensor:
        """One image as ``(3, h, w)`` bytes in natural colours."""
        packed, value_range = self._kept[ordinal]
        low, high = value_range.cpu()[:, :, None, None]
        return natural_colours(torch.addcmul(low, packed.float(), (high - low) / 255)[None], self._range)[0]
