"""The rows that readability is measured on: each image's average output, or a sample of its positions."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import scramble

MAX_IMAGES = 8192
_MARKS = 8


@dataclass(frozen=True)
class Pooled:
    """Rows in the order of their images' numbers. Once merged, all but ``features`` are on the CPU.

    Attributes:
        ordinals: ``(rows,)``: the image's number among the chosen ones.
        features: ``(rows, neurons)``.
        labels: ``(rows, slots)`` class indices, padded with -1.
        marks: ``(rows, 8)``: see `image_marks`.
        truth: ``(rows, concepts)``: 1, 0, or -1 for unknown, where the labels do not tell.
        weights: ``(rows,)``: how many positions a row stands for, if it is one.
        groups: ``(rows,)``: a number that the images of one patient or video share, if the batches name any.
    """

    ordinals: Tensor
    features: Tensor
    labels: Tensor
    marks: Tensor
    truth: Tensor | None = None
    weights: Tensor | None = None
    groups: Tensor | None = None

    def take(self, rows: np.ndarray) -> "Pooled":
        """Copy some rows, without waiting for the device."""
        return Pooled(**{name: part[from_host(rows, part.device)] for name, part in _parts(self).items()})


def image_marks(images: Tensor) -> Tensor:
    """A few input values of each image, always from the same places, by which two runs can tell that they share it."""
    flat = images.flatten(1)
    return flat[:, from_host(scramble(np.arange(_MARKS)) % flat.shape[1], flat.device)].bfloat16()


class PooledTally:
    """One rank's `Pooled` while it grows."""

    def __init__(self, neurons: int, device: torch.device) -> None:
        features = torch.zeros(0, neurons, dtype=torch.float32, device=device)
        marks = features.new_zeros(0, _MARKS).bfloat16()
        self._parts = [Pooled(torch.from_numpy(np.arange(0)), features, features[:, :1].long(), marks)]

    def update(self, rows: Pooled) -> None:
        """Add a batch's rows."""
        self._parts += [rows] * bool(len(rows.ordinals))

    def merged(self, ranks: Ranks) -> Pooled:
        """All ranks' rows. This is a collective call."""
        own = _joined(self._parts)
        small = {name: part for name, part in _parts(own).items() if name != "features" or ranks.size > 1}
        whole = _joined(ranks.gather(replace(own, **dict(zip(small, to_host(list(small.values())), strict=True)))))
        whole = whole.take(whole.ordinals.argsort(stable=True).numpy())
        return replace(whole, features=whole.features.to(own.features))


def _parts(rows: Pooled) -> dict[str, Tensor]:
    return {name: part for name, part in vars(rows).items() if part is not None}


def _joined(parts: list[Pooled]) -> Pooled:
    parts = [part for part in parts if len(part.ordinals)] or parts[:1]
    slots = max(part.labels.shape[1] for part in parts)
    parts = [replace(p, labels=functional.pad(p.labels, (0, slots - p.labels.shape[1]), value=-1)) for p in parts]
    return Pooled(**{name: torch.cat([getattr(part, name) for part in parts]) for name in _parts(parts[0])})
