"""Keep a few images of every class from one pass over a loader, on the device and without waiting for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.batches import Batch, check_label_range
from hint_lightning.core.boxes import boxes_to_masks
from hint_lightning.core.colours import resize
from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.labels import class_slots
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import Indices, scramble
from hint_lightning.shortcuts.passes import Passes

_NEVER = 2**40  # the turn of a row that holds no image


@dataclass(frozen=True)
class KeptImages:
    """Every class's first image in the order of their lots, then every class's second, and so on.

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
    """Which images are kept. Each has a lot, a hash of its place, so that batch size and ranks make no difference.

    Attributes:
        room: How many in all. The classes take turns, each with its lowest lot.
        per_class: The most of one class.
        favoured: Classes whose first ``head_start`` images come before all others.
        head_start: See ``favoured``.
        seed: Fixes the lots.
    """

    room: int
    per_class: int
    favoured: Sequence[int] = ()
    head_start: int = 0
    seed: int = 0

    def order(self, labels: Tensor, lots: Tensor) -> tuple[Tensor, Tensor]:
        """Sort rows from the most wanted, and say for each in that order whether it is wanted at all."""
        by_lot = lots.argsort(stable=True)
        sorted_labels, by_label = labels[by_lot].sort(stable=True)
        turns = torch.arange(len(labels), device=labels.device) - torch.searchsorted(sorted_labels, sorted_labels)
        favoured = from_host(np.array([-1, *self.favoured]), labels.device)
        is_unwanted = (sorted_labels < 0) | (turns >= self.per_class)
        turns = turns - self.head_start * (sorted_labels[:, None] == favoured).any(1)
        turns, by_turn = turns.masked_fill(is_unwanted, _NEVER)[by_label.argsort()].sort(stable=True)
        return by_lot[by_turn], turns < _NEVER


class ImagePool:
    """Holds the images that a `Quota` wants among those seen so far. A better one takes a worse one's row."""

    def __init__(self, passes: Passes, quota: Quota) -> None:
        self._passes, self._quota, device = passes, quota, passes.device
        self._labels = torch.zeros(0, dtype=torch.long, device=device)
        self._lots = torch.zeros_like(self._labels)
        self._pictures, self._objects = torch.zeros(0, device=device), torch.zeros(0, device=device)
        self._counts = torch.zeros(passes.classes + 1, dtype=torch.long, device=device)  # the first: left out
        self._largest_label = torch.zeros(1, dtype=torch.long, device=device)
        self._offered, self._was_resized = 0, False

    def add(self, batch: Batch, places: Indices) -> None:
        """Offer a batch, whose images have these places in the data set; -1 for those that do not count."""
        batch, places = batch.take(np.flatnonzero(places >= 0)), places[places >= 0]
        if not len(places):
            return
        pictures, device = self._passes.pictures(batch.images), self._passes.device
        objects = _objects(batch, pictures)
        labels = _single_labels(batch.labels.to(device), self._passes.classes)
        self._largest_label = self._largest_label.maximum(labels.max())
        labels = labels.clamp_max(self._passes.classes - 1).masked_fill(~pictures.sum((1, 2, 3)).isfinite(), -1)
        self._counts.index_add_(0, labels + 1, torch.ones_like(labels))
        self._make_room(len(places), pictures.shape[1:])
        self._insert(*self._fitted(pictures, objects), labels, from_host(scramble(self._quota.seed, places), device))

    def gather(self, ranks: Ranks) -> KeptImages:
        """End the pass, and give every rank the same images. This is a collective call."""
        shards = ranks.gather(to_host([self._labels, self._lots, self._counts, self._largest_label]))
        labels, lots, counts, largest = map(torch.cat, zip(*shards, strict=True))
        check_label_range(int(largest.max()), self._passes.classes)
        order, is_wanted = self._quota.order(labels, lots)
        chosen = order[is_wanted][: self._quota.room].numpy()
        start = sum(len(shard[0]) for shard in shards[: ranks.rank])
        is_own = (chosen >= start) & (chosen < start + len(self._labels))
        own = from_host(chosen[is_own] - start, self._passes.device)
        pictures, objects = self._pictures[own], self._objects[own]
        if ranks.size > 1 and len(chosen):
            pictures, objects = self._from_all(ranks, np.flatnonzero(is_own), pictures, objects)
        left_out, *by_class = counts.view(len(shards), -1).sum(0).tolist()
        notes = [
            f"{left_out} of {left_out + sum(by_class)} images have no label, several labels, or pixels that are not "
            f"finite, and were left out."
        ] * (left_out > 0)
        if any(ranks.gather(self._was_resized)):
            notes.append("The images differ in size, so all were scaled to the size of the first.")
        return KeptImages(pictures, objects, labels.numpy()[chosen], np.array(by_class), notes)

    def _from_all(self, ranks: Ranks, rows: Indices, pictures: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        parts = [part for part in ranks.gather((rows, pictures.cpu(), objects.cpu())) if len(part[0])]
        self._pictures = parts[0][1]  # its size is the one that counts
        order, device = np.concatenate([part[0] for part in parts]).argsort(), self._passes.device
        fitted = zip(*(self._fitted(*part[1:]) for part in parts), strict=True)
        pictures, objects = (torch.cat(tensors)[order].to(device) for tensors in fitted)
        return pictures, objects

    def _make_room(self, more: int, shape: Sequence[int]) -> None:
        """Grow by doubling, so that a small data set needs little memory. One more row takes what is not wanted."""
        rows, quota = len(self._labels), self._quota
        most = min(quota.room, quota.per_class * self._passes.classes)
        self._offered += more
        if rows >= min(most, self._offered):
            return
        extra = min(most, max(self._offered, 2 * rows)) - rows
        shape = self._pictures.shape[1:] if rows else shape
        pictures = self._pictures.new_zeros(rows + extra + 1, *shape, dtype=torch.float32)
        objects = self._objects.new_zeros(rows + extra + 1, *shape[1:], dtype=torch.bool)
        if rows:
            pictures[:rows], objects[:rows] = self._pictures[:rows], self._objects[:rows]
        self._pictures, self._objects = pictures, objects
        self._labels, self._lots = (torch.cat([own, own.new_full((extra,), -1)]) for own in (self._labels, self._lots))

    def _insert(self, pictures: Tensor, objects: Tensor, labels: Tensor, lots: Tensor) -> None:
        rows, labels, lots = len(self._labels), torch.cat([self._labels, labels]), torch.cat([self._lots, lots])
        stays = self._quota.order(labels, lots)[0].argsort() < rows
        freed, enters = stays[:rows].long().argsort(stable=True), stays[rows:]
        targets = torch.where(enters, freed[(enters.cumsum(0) - 1).clamp_min(0)], rows)
        self._pictures.index_copy_(0, targets, pictures)
        self._objects.index_copy_(0, targets, objects)
        self._labels, self._lots = (both.index_copy(0, targets, both[rows:])[:rows] for both in (labels, lots))

    def _fitted(self, pictures: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        size = self._pictures.shape[2:]
        if pictures.shape[2:] == size:
            return pictures, objects
        self._was_resized = True
        return resize(pictures, size), resize(objects[:, None], size)[:, 0] > 0.5


def _objects(batch: Batch, pictures: Tensor) -> Tensor:
    if batch.masks is not None:
        return batch.masks.to(pictures.device)
    if batch.boxes is not None:
        return boxes_to_masks(batch.boxes.to(pictures.device), pictures.shape[2:])
    return torch.zeros_like(pictures[:, 0], dtype=torch.bool)


def _single_labels(labels: Tensor, classes: int) -> Tensor:
    """Each image's class; -1 if it has none or several."""
    if labels.ndim == 2 and labels.shape[1] == classes:
        shares = labels.float().masked_fill(labels == 255, 0).nan_to_num(0)
        return shares.argmax(1).masked_fill(((shares >= 0.5).sum(1) > 1) | (shares.amax(1) <= 0), -1)
    return class_slots(labels, classes)[:, 0]
