"""A bounded, weighted sample of rows, for what sums cannot give: cut-offs, scores and other classifiers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.hint.regions import IGNORED


@dataclass(frozen=True)
class Rows:
    """Sampled rows.

    Attributes:
        values: ``(rows, neurons)``.
        classes: ``(rows,)``: the class that a row is responsible for, or -1 for background.
        weights: ``(rows,)``: how many positions of its image a row stands for.
        images: ``(rows,)``: a number that the rows of one image share.
        truth: ``(rows, concepts)``: 1, 0, or -1 for unknown. It replaces ``classes`` where concepts overlap.
    """

    values: Tensor
    classes: Tensor
    weights: Tensor
    images: Tensor
    truth: Tensor | None = None

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: Tensor) -> "Rows":
        if index.dtype == torch.bool:
            index = index.nonzero()[:, 0]  # one wait for the device, and not one for each field
        return self._each(lambda part: part[index])

    def to(self, device: torch.device) -> "Rows":
        """Move the rows."""
        return self._each(lambda part: part.to(device))

    def targets(self, membership: Tensor) -> Tensor:
        """``(rows, concepts)``: whether a row is responsible for a concept, given ``(classes, concepts)``."""
        holds = membership[self.classes] if self.truth is None else self.truth > 0
        return holds & (self.classes >= 0)[:, None]

    def weights_for(self, concepts: int) -> Tensor:
        """``(rows, concepts)``: the weights, but 0 where it is unknown whether a concept holds."""
        weights = self.weights[:, None].expand(-1, concepts)
        if self.truth is None:
            return weights
        return weights * (self.truth >= 0)

    def _each(self, change: Callable[[Tensor], Tensor]) -> "Rows":
        return Rows(*(change(part) for part in vars(self).values() if part is not None))


# Each takes (images, positions) classes, a quota and a number for each image, to the positions drawn and their weights.
Draw = Callable[[Tensor, int, int, Indices], tuple[Tensor, Tensor]]


def half_responsible(classes: Tensor, quota: int, seed: int, ordinals: Indices) -> tuple[Tensor, Tensor]:
    """Draw up to ``quota`` positions of each image: half responsible, half background."""
    order = _shuffles(classes, seed, ordinals)
    responsible = classes.gather(1, order) >= 0
    turn = torch.where(responsible, 2 * responsible.cumsum(1), 2 * (~responsible).cumsum(1) + 1)  # they alternate
    taken = turn.topk(min(quota, classes.shape[1]), dim=1, largest=False).indices
    kind = responsible.gather(1, taken)
    weights = torch.where(kind, _ratio(responsible, kind), _ratio(~responsible, ~kind))
    return order.gather(1, taken), weights


def evenly_by_class(classes: Tensor, quota: int, seed: int, ordinals: Indices) -> tuple[Tensor, Tensor]:
    """Draw as many positions of each of an image's classes, so that small segments are not missed.

    A position may be drawn twice. An ignored one is drawn only if all are, and then has no weight.
    """
    quota = min(quota, classes.shape[1])
    order = _shuffles(classes, seed, ordinals)
    ranked, by_class = classes.gather(1, order).sort(dim=1, stable=True)
    sizes = torch.searchsorted(ranked, ranked, right=True) - torch.searchsorted(ranked, ranked)
    lengths = ((ranked != IGNORED) / sizes.double()).cumsum(1)  # each class has a stretch of length 1
    starts = (scramble(seed, -5, ordinals[:, None]) % 1024 + 0.5) / 1024
    points = from_host((starts + np.arange(quota)) / quota, classes.device) * lengths[:, -1:]
    taken = torch.searchsorted(lengths, points).clamp_max(classes.shape[1] - 1)
    weights = sizes.gather(1, taken) * lengths[:, -1:] / quota
    return order.gather(1, by_class.gather(1, taken)), weights.float()


class RowSample:
    """Takes up to ``quota`` rows of each image that it is given, as ``draw`` picks them."""

    def __init__(
        self, neurons: int, quota: int, seed: int, device: torch.device, draw: Draw = half_responsible
    ) -> None:
        self._quota = quota
        self._seed = seed
        self._device = device
        self._draw = draw
        none = torch.zeros(0, dtype=torch.long, device=device)
        self._parts = [Rows(values=none.float().view(0, neurons), classes=none, weights=none.float(), images=none)]

    def update(
        self,
        rows: Tensor,
        classes: Tensor,
        usable: Tensor,
        ordinals: Indices,
        wanted: np.ndarray,
        truth: Tensor | None = None,
    ) -> None:
        """Sample some images of a batch.

        Args:
            rows: ``(images, positions, neurons)``.
            classes: ``(images, positions)``, as `Regions` gives them.
            usable: ``(images,)``; the others get no weight.
            ordinals: Each image's number, which fixes the positions that are drawn.
            wanted: Which images to sample.
            truth: ``(images, concepts)``; see `Rows`.
        """
        if not wanted.any():
            return
        image = from_host(np.flatnonzero(wanted)[:, None], self._device)
        number = from_host(ordinals[wanted][:, None], self._device)
        positions, weights = self._draw(classes[image[:, 0]], self._quota, self._seed, ordinals[wanted])
        if truth is not None:
            truth = truth[image.expand_as(positions)].flatten(0, 1)
        drawn = Rows(
            values=rows[image, positions].float().flatten(0, 1),
            classes=classes[image, positions].flatten(),
            weights=(weights * usable[image]).float().flatten(),
            images=number.expand_as(positions).flatten(),
            truth=truth,
        )
        self._parts.append(drawn)

    def rows(self, ranks: Ranks) -> Rows:
        """All ranks' rows, in the order of their images. This is a collective call."""
        rows = _joined(self._parts)
        if ranks.size > 1:
            rows = _joined(ranks.gather(rows.to(torch.device("cpu")))).to(self._device)
        order = rows.images.argsort(stable=True)
        return rows[order[rows.weights[order] > 0]]


def _shuffles(classes: Tensor, seed: int, ordinals: Indices) -> Tensor:
    """``(images, positions)``: a random order of each image's positions, which its number fixes."""
    return from_host(scramble(seed, ordinals[:, None], np.arange(classes.shape[1])).argsort(1), classes.device)


def _ratio(whole: Tensor, part: Tensor) -> Tensor:
    return whole.sum(1, keepdim=True) / part.sum(1, keepdim=True).clamp_min(1)


def _joined(parts: list[Rows]) -> Rows:
    filled = [rows for rows in parts if len(rows)] or parts[:1]
    columns = zip(*(vars(rows).values() for rows in filled), strict=True)
    return Rows(*(torch.cat(column) for column in columns if column[0] is not None))
