"""Match the rows that a step gave to the model with the images of its batch.

A step may fold several crops into one call, call the model once for each mirror image, split the batch, reorder it, or
leave images out. The images' content shows which it did.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.batches import Batch
from hint_lightning.model.arguments import Images
from hint_lightning.model.step import likeness
from hint_lightning.model.step.recorder import SeenCall

_RELATED = 0.85  # the largest `distance` between images and their views
_SAME = 0.99  # the least correlation of an image with itself


@dataclass(frozen=True)
class View:
    """One row for each of a batch's images: the call that it is in, and its place there.

    ``left_out`` marks the images that no call had. Those point at some other image's row.
    """

    calls: np.ndarray
    rows: np.ndarray
    left_out: np.ndarray | None = None

    def __getitem__(self, images: slice) -> "View":
        return View(self.calls[images], self.rows[images], None if self.left_out is None else self.left_out[images])

    def take(self, by_call: Sequence[Images]) -> Tensor:
        """Collect the view's rows from one tensor, or list of images, for each call."""
        pieces = []
        for call, pairs in groupby(zip(self.calls, self.rows, strict=True), key=lambda pair: pair[0]):
            rows = np.array([row for _, row in pairs], dtype=np.int64)
            whole = by_call[call]
            if not isinstance(whole, Tensor):
                pieces.append(torch.stack([whole[row] for row in rows]))
            elif (np.diff(rows) == 1).all():
                pieces.append(whole[int(rows[0]) : int(rows[-1]) + 1])
            else:
                pieces.append(whole.index_select(0, from_host(rows, whole.device)))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


@dataclass(frozen=True)
class _Fold:
    """View number ``index`` of the ``count`` in some calls' rows, where an image's views may follow one another."""

    calls: tuple[int, ...]
    count: int = 1
    index: int = 0
    is_interleaved: bool = False

    def view(self, lengths: Sequence[int]) -> View:
        calls = np.concatenate([np.full(lengths[call], call) for call in self.calls])
        rows = np.concatenate([np.arange(lengths[call]) for call in self.calls])
        if self.is_interleaved:
            return View(calls[self.index :: self.count], rows[self.index :: self.count])
        return View(np.split(calls, self.count)[self.index], np.split(rows, self.count)[self.index])


class RowMatcher:
    """Finds each batch's views. Comparing images waits for the device, so it is done once for each form of step."""

    def __init__(self) -> None:
        self._known: dict[tuple[float, ...], list[_Fold]] = {}

    def views(self, calls: Sequence[SeenCall], parts: Sequence[Batch]) -> list[View]:
        """Give the views, the one that is most like the batch's own images first. There is none if nothing matches."""
        count = sum(map(len, parts))
        lengths = [len(call.images) for call in calls]
        form = tuple(length / count for length in lengths)
        folds = self._known.get(form)
        if folds is None:
            folds = _find_folds(calls, parts)
            if count > 1:  # a single image shows nothing of the order
                self._known[form] = folds
        if folds:
            return [fold.view(lengths) for fold in folds]
        found = _by_content(calls, parts)
        return [] if found is None else [found]


def _find_folds(calls: Sequence[SeenCall], parts: Sequence[Batch]) -> list[_Fold]:
    count = sum(map(len, parts))
    lengths = [len(call.images) for call in calls]
    blocks: list[tuple[int, ...]] = [(call,) for call, length in enumerate(lengths) if length % count == 0]
    is_one_size = len({call.shape[1:] for call in calls}) == 1
    if not blocks and calls and sum(lengths) % count == 0 and (is_one_size or len(parts) == count):
        blocks = [tuple(range(len(calls)))]
    counts = [sum(lengths[call] for call in block) // count for block in blocks]
    if len(parts) > 1 or not all(isinstance(call.images, Tensor) for call in calls):  # they may differ in size
        return [_Fold(block) for block, views in zip(blocks, counts, strict=True) if views == 1][:1]
    if counts == [1]:
        found = _by_content([calls[call] for call in blocks[0]], parts, only_if_reordered=True)
        return [_Fold(blocks[0])] if found is None else []
    images = [call.images for call in calls]
    related: list[_Fold] = []
    for block, views in zip(blocks, counts, strict=True):
        orders = [[_Fold(block, views, index, order) for index in range(views)] for order in (False, True)]
        scored = [{fold: _distance(fold.view(lengths).take(images), parts[0]) for fold in own} for own in orders]
        best = min(scored, key=lambda distances: sum(distances.values()))
        related += [fold for fold, distance in best.items() if distance < _RELATED]

    def uprightness(fold: _Fold) -> float:
        seen = fold.view(lengths).take(images)
        return round(np.nan_to_num(likeness.agreement(seen, _own_views(parts[0], seen)[0])), 3)

    return sorted(related, key=uprightness, reverse=True)


def _distance(seen: Tensor, batch: Batch) -> float:
    return min(likeness.distance(seen, own) for own in _own_views(batch, seen))


def _own_views(batch: Batch, seen: Tensor) -> list[Tensor]:
    """The batch's images, or each of their crops or frames, and any other input of their shape."""
    images = batch.images
    if images.ndim == seen.ndim + 1:
        has_channels_first = images.shape[1] == seen.shape[1] != images.shape[2]
        return list(images.unbind(2 if has_channels_first else 1))
    return [images, *(extra for extra in batch.extras if extra.shape == images.shape)]


def _by_content(calls: Sequence[SeenCall], parts: Sequence[Batch], *, only_if_reordered: bool = False) -> View | None:
    """Find the image that each row is a copy of, where the step has reordered the batch or left some of it out."""
    seen = [call.images for call in calls if isinstance(call.images, Tensor)]
    if len(parts) > 1 or len(seen) < len(calls) or len({images.shape[1:] for images in seen}) != 1:
        return None
    scores = likeness.correlations(torch.cat(seen), parts[0].images).nan_to_num(0)
    best, images = (found.numpy() for found in scores.max(1))
    if not (best > _SAME).all() or len(set(images)) < len(images):
        return None
    if only_if_reordered and bool((scores.diagonal() > _SAME).all()):
        return None
    in_order = _Fold(tuple(range(len(calls)))).view([len(call.images) for call in calls])
    places = np.zeros(len(parts[0]), dtype=np.int64)
    places[images] = np.arange(len(images))
    return View(in_order.calls[places], in_order.rows[places], ~np.isin(np.arange(len(places)), images))
