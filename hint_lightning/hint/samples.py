"""A bounded, weighted sample of rows, for what sums cannot give: cut-offs, scores and other classifiers."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import Indices, scramble


@dataclass(frozen=True)
class Rows:
    """Sampled rows.

    Attributes:
        values: ``(rows, neurons)``.
        classes: ``(rows,)``: the class that a row is responsible for, or -1 for background.
        weights: ``(rows,)``: how many positions of its image a row stands for.
        images: ``(rows,)``: a number that the rows of one image share.
    """

    values: Tensor
    classes: Tensor
    weights: Tensor
    images: Tensor

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: Tensor) -> "Rows":
        index = index.nonzero()[:, 0] if index.dtype == torch.bool else index  # one wait for the device, not four
        return Rows(self.values[index], self.classes[index], self.weights[index], self.images[index])

    def to(self, device: torch.device) -> "Rows":
        """Move the rows."""
        return Rows(*(getattr(self, part.name).to(device) for part in fields(self)))

    def targets(self, membership: Tensor) -> Tensor:
        """``(rows, concepts)``: whether a row is responsible for a concept, given ``(classes, concepts)``."""
        return membership[self.classes] & (self.classes >= 0)[:, None]


class RowSample:
    """Takes up to ``quota`` rows of each image that it is given: half responsible, half background."""

    def __init__(self, neurons: int, quota: int, seed: int, device: torch.device) -> None:
        self._quota, self._seed, self._device = quota, seed, device
        none = torch.zeros(0, dtype=torch.long, device=device)
        self._parts = [Rows(none.float().view(0, neurons), none, none.float(), none)]

    def update(self, rows: Tensor, classes: Tensor, usable: Tensor, ordinals: Indices, wanted: np.ndarray) -> None:
        """Sample some images of a batch.

        Args:
            rows: ``(images, positions, neurons)``.
            classes: ``(images, positions)``, -1 for background.
            usable: ``(images,)``; the others get no weight.
            ordinals: Each image's number, which fixes the positions that are drawn.
            wanted: Which images to sample.
        """
        if not wanted.any():
            return
        shuffles = scramble(self._seed, ordinals[wanted, None], np.arange(rows.shape[1])).argsort(1)
        image, order, number = (
            from_host(array, self._device)
            for array in (np.flatnonzero(wanted)[:, None], shuffles, ordinals[wanted, None])
        )
        responsible = classes[image, order] >= 0
        turn = torch.where(responsible, 2 * responsible.cumsum(1), 2 * (~responsible).cumsum(1) + 1)
        taken = turn.topk(min(self._quota, rows.shape[1]), dim=1, largest=False).indices
        positions, kind = order.gather(1, taken), responsible.gather(1, taken)
        weights = torch.where(kind, _ratio(responsible, kind), _ratio(~responsible, ~kind)) * usable[image]
        parts = rows[image, positions].float(), classes[image, positions], weights.float(), number.expand_as(positions)
        self._parts.append(Rows(*(part.flatten(0, 1) for part in parts)))

    def rows(self, ranks: Ranks) -> Rows:
        """All ranks' rows, in the order of their images. This is a collective call."""
        rows = _joined(self._parts)
        if ranks.size > 1:
            rows = _joined(ranks.gather(rows.to(torch.device("cpu")))).to(self._device)
        order = rows.images.argsort(stable=True)
        return rows[order[rows.weights[order] > 0]]


def _ratio(whole: Tensor, part: Tensor) -> Tensor:
    return whole.sum(1, keepdim=True) / part.sum(1, keepdim=True).clamp_min(1)


def _joined(parts: list[Rows]) -> Rows:
    return Rows(*(torch.cat([getattr(rows, part.name) for rows in parts]) for part in fields(Rows)))
