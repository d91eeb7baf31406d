"""The rows that readability is measured on: each image's average output, or a sample of its positions."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.selection import scramble
from hint_lightning.data.signatures import Copies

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
        copies: ``(rows,)``: the number of the first image that this one is a copy of, if any image is one.
    """

    ordinals: Tensor
    features: Tensor
    labels: Tensor
    marks: Tensor
    truth: Tensor | None = None
    weights: Tensor | None = None
    groups: Tensor | None = None
    copies: Tensor | None = None

    @property
    def images(self) -> np.ndarray:
        """``(rows,)``: a number for each image, which its copies share."""
        return (self.ordinals if self.copies is None else self.copies).numpy()

    def by_content(self, copies: Copies, *, is_shuffled: bool) -> "Pooled":
        """Join the copies of an image. Give a shuffled loader's images an order that is the same in every run."""
        rows = self
        if is_shuffled and self.weights is None:
            rows = self.take(self.content_order(copies))
        ordinals = rows.ordinals.numpy()
        if copies.count < len(copies.ordinals):
            rows = replace(rows, copies=torch.from_numpy(copies.joined(ordinals, None)))
        if rows.groups is not None:
            return replace(rows, groups=torch.from_numpy(copies.joined(ordinals, rows.groups.numpy())))
        if is_shuffled:  # groups go into folds in the order of the rows, and not by their numbers
            return replace(rows, groups=torch.from_numpy(copies.joined(ordinals, None)))
        return rows

    def content_order(self, copies: Copies) -> np.ndarray:
        """Sort the rows by their labels, then by a few pixels, and where those are alike by their signatures."""
        signatures = copies.signatures[copies.places(self.ordinals.numpy()), :1]
        keys = torch.cat([self.labels.float(), self.marks.float().nan_to_num(0), signatures], dim=1)
        return np.lexsort(keys.flip(1).T.numpy())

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
        ordinals = torch.from_numpy(np.arange(0))
        self._parts = [Pooled(ordinals=ordinals, features=features, labels=features[:, :1].long(), marks=marks)]

    def update(self, rows: Pooled) -> None:
        """Add a batch's rows."""
        if len(rows.ordinals):
            self._parts.append(rows)

    def merged(self, ranks: Ranks) -> Pooled:
        """All ranks' rows. This is a collective call."""
        own = _joined(self._parts)
        moved = _parts(own)
        if ranks.size == 1:  # the features need not leave the device
            del moved["features"]
        on_host = dict(zip(moved, to_host(list(moved.values())), strict=True))
        whole = _joined(ranks.gather(replace(own, **on_host)))
        whole = whole.take(whole.ordinals.argsort(stable=True).numpy())
        return replace(whole, features=whole.features.to(own.features))


def _parts(rows: Pooled) -> dict[str, Tensor]:
    return {name: part for name, part in vars(rows).items() if part is not None}


def _with_slots(rows: Pooled, slots: int) -> Pooled:
    return replace(rows, labels=functional.pad(rows.labels, (0, slots - rows.labels.shape[1]), value=-1))


def _joined(parts: list[Pooled]) -> Pooled:
    parts = [part for part in parts if len(part.ordinals)] or parts[:1]
    slots = max(part.labels.shape[1] for part in parts)
    parts = [_with_slots(part, slots) for part in parts]
    return Pooled(**{name: torch.cat([getattr(part, name) for part in parts]) for name in _parts(parts[0])})
