"""Find where the windows of a sliding window, or a step's crops and padded copies, lie in the batch's images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.selection import scramble
from hint_lightning.model.step.recorder import SeenCall

_SAMPLED_PIXELS = 256
_ANCHORS = 24
_MOST_CANDIDATES = 64
_LEAST_OVERLAP = 1 / 16  # of a window


@dataclass(frozen=True)
class Window:
    """A row of a call, and the place of its first pixel in its image. That is negative where it was padded."""

    call: int
    row: int
    start: tuple[int, ...]
    size: tuple[int, ...]

    def cut(self, pixels: Tensor, outside: int) -> Tensor:
        """Cut the window out of an image's ``(*size,)`` labels."""
        kind = pixels.dtype if pixels.is_floating_point() else torch.int32
        found = pixels.new_full(self.size, outside, dtype=kind)
        inside, within = _overlap(self.start, self.size, pixels.shape)
        found[within] = pixels[inside].to(kind)
        return found


def find_windows(calls: Sequence[SeenCall], images: Tensor) -> list[list[Window]]:
    """List the windows of each of ``(images, channels, *size)``. This waits for the device.

    A window must be an exact copy. One that could lie in several places, such as an empty one, is passed over.
    """
    found: list[list[Window]] = [[] for _ in images]
    for index, call in enumerate(calls):
        if call.shape[1:] != calls[0].shape[1:] or len(call.shape) != images.ndim or call.shape[1] != images.shape[1]:
            continue
        whole = images.to(call.images[0])
        for row, window in enumerate(call.images):
            places = [place for place in _candidates(window[0], whole[:, 0]) if _is_copy(window, whole, place)]
            if len(places) == 1:
                image, *start = places[0]
                found[image].append(Window(index, row, tuple(start), tuple(window.shape[1:])))
    return found


def _candidates(window: Tensor, images: Tensor) -> list[list[int]]:
    """The places, as an image and a start, where a few telling pixels of one channel all fit."""
    anchors = _anchors(window)
    if not len(anchors):
        return []
    values = window[tuple(anchors.T)]
    places = (images == values[0]).nonzero()
    places[:, 1:] -= anchors[0]
    size = from_host(np.array(images.shape[1:]), images.device)
    for anchor, value in zip(anchors[1:], values[1:], strict=True):
        pixels = places[:, 1:] + anchor
        is_padding = ((pixels < 0) | (pixels >= size)).any(1)
        found = images[(places[:, 0], *pixels.clamp_min(0).minimum(size - 1).T)]
        places = places[is_padding | (found == value)]
    is_mostly_inside = (places[:, 1:] + anchors[:, None] >= 0) & (places[:, 1:] + anchors[:, None] < size)
    order = is_mostly_inside.all(2).sum(0).argsort(descending=True, stable=True)
    return places[order[:_MOST_CANDIDATES]].tolist()


def _anchors(window: Tensor) -> Tensor:
    """``(anchors, axes)``: some pixels that differ from the commonest value, the one nearest the middle first."""
    flat = window.flatten()
    sampled = from_host(scramble(np.arange(_SAMPLED_PIXELS)) % len(flat), window.device)
    commonest = flat[sampled].cpu().mode().values.item()
    telling = ((window != commonest) & (window == window)).nonzero()
    spread = telling[:: max(1, len(telling) // _ANCHORS)]
    middle = from_host(np.array(window.shape) // 2, window.device)
    return spread[(spread - middle).abs().sum(1).argsort(stable=True)]


def _is_copy(window: Tensor, images: Tensor, place: list[int]) -> bool:
    inside, within = _overlap(place[1:], window.shape[1:], images.shape[2:])
    own = window[(slice(None), *within)]
    if own.numel() < _LEAST_OVERLAP * window.numel() and own.numel() < images[0].numel():
        return False
    return torch.equal(own, images[place[0]][(slice(None), *inside)]) and bool(own.amin() < own.amax())


def _overlap(
    start: Sequence[int], size: Sequence[int], whole: Sequence[int]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """What a window and its image share, as slices of the image and of the window."""
    inside = [
        slice(max(0, first), min(side, first + length)) for first, length, side in zip(start, size, whole, strict=True)
    ]
    within = [slice(part.start - first, part.stop - first) for part, first in zip(inside, start, strict=True)]
    return tuple(inside), tuple(within)
