"""Keep a few images of every class from one pass over a loader, on the device and without waiting for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.annotations import AnnotationCheck
from hint_lightning.data.batches import Batch, check_label_range
from hint_lightning.data.boxes import boxes_to_masks
from hint_lightning.data.colours import resize
from hint_lightning.data.labels import class_slots
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.shortcuts.passes import Passes

_NEVER = 2**40  # the turn of a row that holds no image
_SLICES = 32  # in which the held images are put in order, so that they are never copied whole


@dataclass(frozen=True)
class KeptImages:
    """Every class's first image in a random order, then every class's second, and so on.

    Attributes:
        pictures: ``(images, channels, H, W)``, on the model's device.
        objects: ``(images, H, W)`` boolean, there too; empty where an image has no box or mask.
        labels: ``(images,)``.
        counts: ``(classes,)``: how many images the loader had.
        notes: Warnings about the loader.
    """

    pictures: Tensor
    objects: Tensor
    labels: Indices
    counts: Indices
    notes: list[str]

    def take(self, rows: Indices) -> tuple[Tensor, Tensor]:
        """The pictures and objects of some rows."""
        index = from_host(np.ascontiguousarray(rows), self.pictures.device)
        return self.pictures.index_select(0, index), self.objects.index_select(0, index)


@dataclass(frozen=True)
class Quota:
    """Which images are kept. Each has a random key, a hash of its place, so batch size and ranks make no difference.

    Attributes:
        total: How many in all. The classes take turns, each with its lowest key.
        per_class: The most of one class.
        favoured: Classes whose first ``head_start`` images come before all others.
        head_start: See ``favoured``.
        seed: Fixes the keys.
    """

    total: int
    per_class: int
    favoured: Sequence[int] = ()
    head_start: int = 0
    seed: int = 0

    def order(self, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Sort rows from the most wanted, and say for each in that order whether it is wanted at all."""
        by_key = keys.argsort(stable=True)
        sorted_labels, by_label = labels[by_key].sort(stable=True)
        # A row's turn is the number of rows of its class that have a lower key.
        turns = torch.arange(len(labels), device=labels.device) - torch.searchsorted(sorted_labels, sorted_labels)
        is_unwanted = (sorted_labels < 0) | (turns >= self.per_class)
        favoured = from_host(np.array([-1, *self.favoured]), labels.device)
        is_favoured = (sorted_labels[:, None] == favoured).any(1)
        turns = (turns - self.head_start * is_favoured).masked_fill(is_unwanted, _NEVER)
        turns, by_turn = turns[by_label.argsort()].sort(stable=True)
        return by_key[by_turn], turns < _NEVER


class ImagePool:
    """Holds the images that a `Quota` wants among those seen so far. A better one takes a worse one's row.

    Args:
        passes: The model.
        quota: Which images to keep.
        expected: How many will be offered, if that is known. The pool then need not grow.
    """

    def __init__(self, passes: Passes, quota: Quota, expected: int | None = None) -> None:
        self._expected = expected or 0
        self._passes = passes
        self._quota = quota
        device = passes.device
        self._labels = torch.zeros(0, dtype=torch.long, device=device)
        self._keys = torch.zeros_like(self._labels)
        self._pictures = torch.zeros(0, dtype=torch.float32, device=device)
        self._objects: Tensor | None = None  # until a batch has boxes or masks
        self._counts = torch.zeros(passes.classes + 1, dtype=torch.long, device=device)  # the first: left out
        self._largest_label = torch.zeros(1, dtype=torch.long, device=device)
        self._offered = 0
        self._was_resized = False
        self._annotations = AnnotationCheck()

    def add(self, batch: Batch, places: Indices) -> None:
        """Offer a batch, whose images have these places in the data set; -1 for those that do not count."""
        batch = batch.take(np.flatnonzero(places >= 0))
        places = places[places >= 0]
        if not len(places):
            return
        device = self._passes.device
        pictures = self._passes.pictures(batch.images)
        objects = _objects(batch, pictures)
        if batch.masks is None:
            self._annotations.add(batch.boxes, None, pictures.shape[2:])
        else:
            self._annotations.add(None, batch.odd_masks, pictures.shape[2:])
        labels = _single_labels(batch.labels.to(device), self._passes.classes)
        self._largest_label = self._largest_label.maximum(labels.max())
        is_finite = pictures.sum((1, 2, 3)).isfinite()
        labels = labels.clamp_max(self._passes.classes - 1).masked_fill(~is_finite, -1)
        self._counts.index_add_(0, labels + 1, torch.ones_like(labels))
        self._grow(len(places), pictures.shape[1:])
        if self._objects is None and (batch.masks is not None or batch.boxes is not None):
            self._objects = torch.zeros_like(self._pictures[:, 0], dtype=torch.bool)
        pictures, objects = self._resized(pictures, objects)
        keys = from_host(scramble(self._quota.seed, places), device)
        self._insert(pictures, objects, labels, keys)

    def gather(self, ranks: Ranks) -> KeptImages:
        """End the pass, and give every rank the same images. This is a collective call."""
        shards = ranks.gather(to_host([self._labels, self._keys, self._counts, self._largest_label]))
        labels, keys, counts, largest = map(torch.cat, zip(*shards, strict=True))
        check_label_range(int(largest.max()), self._passes.classes)
        order, is_wanted = self._quota.order(labels, keys)
        chosen = order[is_wanted][: self._quota.total].numpy()

        start = sum(len(shard[0]) for shard in shards[: ranks.rank])
        is_own = (chosen >= start) & (chosen < start + len(self._labels))
        own = from_host(chosen[is_own] - start, self._passes.device)
        pictures = _in_order(self._pictures, own)
        objects = _no_objects(pictures) if self._objects is None else _in_order(self._objects, own)
        if ranks.size > 1 and len(chosen):
            pictures, objects = self._from_all(ranks, np.flatnonzero(is_own), pictures, objects)

        left_out, *by_class = counts.view(len(shards), -1).sum(0).tolist()
        notes = self._annotations.flaws(ranks).notes
        if notes:
            objects = _no_objects(pictures)
        if left_out:
            notes.append(
                f"{left_out} of {left_out + sum(by_class)} images have no label, several labels, or pixels that are "
                f"not finite, and were left out."
            )
        if any(ranks.gather(self._was_resized)):
            notes.append("The images differ in size, so all were scaled to the size of the first.")
        return KeptImages(pictures, objects, labels.numpy()[chosen], np.array(by_class), notes)

    def _from_all(self, ranks: Ranks, rows: Indices, pictures: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        """Join every rank's pictures and objects. ``rows`` says where this rank's belong among them."""
        parts = [part for part in ranks.gather((rows, pictures.cpu(), objects.cpu())) if len(part[0])]
        self._pictures = parts[0][1]  # its size is the one that counts
        count = sum(len(part[0]) for part in parts)
        joined = [torch.empty(count, *own.shape[1:], dtype=own.dtype, device=pictures.device) for own in parts[0][1:]]
        for its_rows, *both in parts:
            for whole, part in zip(joined, self._resized(*both), strict=True):
                whole[from_host(its_rows, whole.device)] = part.to(whole.device)
        return joined[0], joined[1]

    def _grow(self, more: int, shape: Sequence[int]) -> None:
        """Grow by doubling, so that a small data set needs little memory. One more row takes what is not wanted."""
        rows = len(self._labels)
        most = min(self._quota.total, self._quota.per_class * self._passes.classes)
        self._offered += more
        if rows >= min(most, self._offered):
            return
        extra = min(most, max(self._offered, self._expected, 2 * rows)) - rows
        if rows:
            shape = self._pictures.shape[1:]
        self._pictures = _longer(self._pictures[:rows].view(rows, *shape), extra + 1)
        if self._objects is not None:
            self._objects = _longer(self._objects[:rows], extra + 1)
        empty = self._labels.new_full((extra,), -1)
        self._labels = torch.cat([self._labels, empty])
        self._keys = torch.cat([self._keys, empty])

    def _insert(self, pictures: Tensor, objects: Tensor, labels: Tensor, keys: Tensor) -> None:
        """Write each new image over a held one that is less wanted, or else into the spare last row."""
        rows = len(self._labels)
        all_labels = torch.cat([self._labels, labels])
        all_keys = torch.cat([self._keys, keys])
        order, _ = self._quota.order(all_labels, all_keys)
        stays = order.argsort() < rows
        freed = stays[:rows].long().argsort(stable=True)
        enters = stays[rows:]
        targets = torch.where(enters, freed[(enters.cumsum(0) - 1).clamp_min(0)], rows)
        self._pictures.index_copy_(0, targets, pictures)
        if self._objects is not None:
            self._objects.index_copy_(0, targets, objects)
        self._labels = all_labels.index_copy(0, targets, all_labels[rows:])[:rows]
        self._keys = all_keys.index_copy(0, targets, all_keys[rows:])[:rows]

    def _resized(self, pictures: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        """Scale pictures and their objects to the size of those that are held."""
        size = self._pictures.shape[2:]
        if pictures.shape[2:] == size:
            return pictures, objects
        self._was_resized = True
        return resize(pictures, size), resize(objects[:, None], size)[:, 0] > 0.5


def _longer(held: Tensor, more: int) -> Tensor:
    longer = held.new_zeros(len(held) + more, *held.shape[1:])
    longer[: len(held)] = held
    return longer


def _no_objects(pictures: Tensor) -> Tensor:
    """Empty masks that take no memory."""
    return pictures.new_zeros((), dtype=torch.bool).expand(len(pictures), *pictures.shape[2:])


def _in_order(held: Tensor, rows: Tensor) -> Tensor:
    """Give ``held[rows]`` in the memory of ``held``."""
    if held.ndim > 1:
        for part in held.flatten(1).chunk(_SLICES, dim=1):
            part[: len(rows)] = part.index_select(0, rows)
    return held[: len(rows)]


def _objects(batch: Batch, pictures: Tensor) -> Tensor:
    """Where the objects are, as boolean ``(images, H, W)``; nowhere if the batch has no masks or boxes."""
    if batch.masks is not None:
        return batch.masks.to(pictures.device)
    if batch.boxes is not None:
        return boxes_to_masks(batch.boxes.to(pictures.device), pictures.shape[2:])
    return _no_objects(pictures)


def _single_labels(labels: Tensor, classes: int) -> Tensor:
    """Each image's class; -1 if it has none or several."""
    if labels.ndim == 2 and labels.shape[1] == classes:
        shares = labels.float().masked_fill(labels == 255, 0).nan_to_num(0)
        has_several = (shares >= 0.5).sum(1) > 1
        has_none = shares.amax(1) <= 0
        return shares.argmax(1).masked_fill(has_several | has_none, -1)
    return class_slots(labels, classes)[:, 0]
