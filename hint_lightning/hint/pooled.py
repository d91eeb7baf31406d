"""One row an image: a layer's output averaged over its positions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import Indices, scramble

MAX_IMAGES = 8192
_MARKS = 8


@dataclass(frozen=True)
class Pooled:
    """The images in the order of their numbers. All but ``features`` are on the CPU.

    Attributes:
        ordinals: ``(images,)``: each one's number among the chosen images.
        features: ``(images, neurons)``.
        labels: ``(images, slots)`` class indices, padded with -1.
        marks: ``(images, 8)``: see `image_marks`.
    """

    ordinals: Tensor
    features: Tensor
    labels: Tensor
    marks: Tensor


def image_marks(images: Tensor) -> Tensor:
    """A few input values of each image, always from the same places, by which two runs can tell that they share it."""
    flat = images.flatten(1)
    return flat[:, from_host(scramble(np.arange(_MARKS)) % flat.shape[1], flat.device)].bfloat16()


class PooledTally:
    """One rank's `Pooled` while it grows."""

    def __init__(self, neurons: int, device: torch.device) -> None:
        features, marks = (
            torch.zeros(0, neurons, dtype=torch.float32, device=device),
            torch.zeros(0, _MARKS, device=device),
        )
        self._parts = [Pooled(torch.from_numpy(np.arange(0)), features, features[:, :1].long(), marks.bfloat16())]

    def update(self, features: Tensor, labels: Tensor, marks: Tensor, ordinals: Indices, wanted: np.ndarray) -> None:
        """Add the ``wanted`` images of a batch with ``(images, neurons, h, w)`` features."""
        if wanted.any():
            rows = from_host(np.flatnonzero(wanted), features.device)
            means = features.mean((2, 3), dtype=torch.float32)
            self._parts.append(Pooled(torch.from_numpy(ordinals[wanted]), means[rows], labels[rows], marks[rows]))

    def merged(self, ranks: Ranks) -> Pooled:
        """All ranks' images. This is a collective call."""
        own = _joined(self._parts)
        features = own.features if ranks.size == 1 else own.features.cpu()
        whole = _joined(ranks.gather(Pooled(own.ordinals, features, *to_host([own.labels, own.marks]))))
        order = whole.ordinals.argsort()
        return Pooled(
            whole.ordinals[order], whole.features[order].to(own.features), whole.labels[order], whole.marks[order]
        )


def _joined(parts: list[Pooled]) -> Pooled:
    slots = max(part.labels.shape[1] for part in parts)
    padded = [
        (p.ordinals, p.features, functional.pad(p.labels, (0, slots - p.labels.shape[1]), value=-1), p.marks)
        for p in parts
    ]
    return Pooled(*map(torch.cat, zip(*padded, strict=True)))
