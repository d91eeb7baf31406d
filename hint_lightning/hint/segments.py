"""A class for each pixel. A layer's position takes the class that most of its pixels have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.concepts.names import fold
from hint_lightning.core.batches import BOXES, LABELS, Batch, MissingPartError, items_of, named, outline, read_batch
from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.layouts import folded
from hint_lightning.core.selection import Indices
from hint_lightning.hint.image_labels import in_whole_images
from hint_lightning.hint.painting import NOT_A_BOX, OUTSIDE, painted
from hint_lightning.hint.regions import IGNORED, Regions, are_finite, thinned
from hint_lightning.hint.saliency import Probe
from hint_lightning.hint.targets import Placements, Targets

_VOTERS = 5  # pixels along each side of a position


@dataclass(frozen=True)
class Segments(Targets):
    """Masks of class indices, or a detector's boxes. With ``overlap``, a class holds wherever its image has it."""

    names: tuple[str, ...]
    overlap: bool = False

    @property
    def regions(self) -> str:  # type: ignore[override]
        return "image" if self.overlap else "segments"

    @property
    def by_position(self) -> bool:  # type: ignore[override]
        return not self.overlap

    def read(self, batch: Any) -> Batch:
        images, items = items_of(batch)
        label = items[0] if isinstance(items[0], Tensor) else named(items, LABELS)
        label = label if isinstance(label, Tensor) else named([label], LABELS)
        masks, boxes = named(items, ["segments"]), named(items, BOXES)
        if masks is None and isinstance(boxes, Tensor) and isinstance(label, Tensor) and label.ndim <= 2:
            found = read_batch((images, label))
            outside = 0 if fold(self.names[0]) == "background" else OUTSIDE
            return replace(found, labels=painted(boxes, label, found.images.shape[-2:], outside))
        others = [part for part in (label, named(items, ["mask", "masks"]), *items) if isinstance(part, Tensor)]
        masks = max(others, key=lambda part: part.ndim > 2, default=None) if masks is None else masks
        if not isinstance(masks, Tensor) or masks.ndim < 2:
            raise MissingPartError(
                f'Could not find a tensor of segments in the batch, {outline(batch)}. Put it under "segments", as in '
                f'batch_fn=lambda batch: {{"image": batch[0], "segments": batch[2]}}.'
            )
        found = read_batch((images, masks.as_subclass(Tensor)))
        masks, shape = found.labels[:, 0] if masks.shape[1:2] == (1,) else found.labels, found.images.shape
        if masks.shape[1:] not in {
            shape[1:],
            *(shape[1:axis] + shape[axis + 1 :] for axis in range(1, len(shape))),
        } or (masks.ndim == len(shape) > 3):
            raise ConfigurationError(
                f"Segments must hold a class index for each pixel, as (images, H, W); got {tuple(masks.shape)} for "
                f"images of shape {tuple(shape)}. batch_fn can resize them, or take the argmax of one-hot masks."
            )
        return replace(found, labels=masks)

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        hierarchy = as_hierarchy(given, self.names)
        if len(hierarchy.classes) != len(self.names):
            raise ConfigurationError(
                f"segments= has {len(self.names)} names, and the hierarchy {len(hierarchy.classes)} classes."
            )
        return hierarchy.with_classes(self.names) if isinstance(given, ConceptHierarchy) else hierarchy, []

    def concepts(self, hierarchy: ConceptHierarchy) -> list[str]:
        return hierarchy.select("all")

    def check(self, labels: Tensor, classes: int) -> None:
        self.refuse(float(self.worst(labels, classes)), classes)

    def worst(self, labels: Tensor, classes: int) -> Tensor:
        values = labels.float().nan_to_num(-1)
        values = values.where((values != 255) | (classes > 255), -1)
        return values.where((values == values.round()) | (values < 0), math.inf).max()

    def refuse(self, worst: float, classes: int) -> None:
        if worst == NOT_A_BOX:
            raise ConfigurationError("Boxes must be (x1, y1, x2, y2) in pixels. batch_fn can convert them.")
        if worst == math.inf:
            raise ConfigurationError(
                "Segments must hold whole numbers. Read and resize them without scaling or blending, as ToTensor does."
            )
        if worst >= classes:
            cause = ' If 0 is the background, put "background" first.' if worst == classes else ""
            raise ConfigurationError(
                f"Segment label {worst:.0f} is out of range: segments= has {classes} names, for 0 to {classes - 1}."
                f"{cause} 255 and negative labels are ignored."
            )

    def place(self, probe: Probe, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        if self.overlap:
            pixels = _classes(batch.labels.flatten(1), classes)
            counts = pixels.new_zeros(len(pixels), classes + 2).scatter_(1, pixels + 2, 1)
            presence = counts[:, 2:].char().where(counts[:, 1:].any(1, keepdim=True), -1)
            return in_whole_images(probe, batch.images, presence)
        return {
            layer: _placed(features, batch.labels, classes) for layer, features in probe.grids(batch.images).items()
        }


def _placed(features: Tensor, masks: Tensor, classes: int) -> tuple[Tensor, Regions]:
    if features.ndim - 1 != masks.ndim:
        features = features.flatten(2, 1 + features.ndim - masks.ndim)  # a signal's layer has a height of 1
    winners = folded(_votes(masks, features.shape[2:], classes)).mode(1, keepdim=True).values
    features, winners = thinned(folded(features)), thinned(winners).flatten(1)
    labels, finite = torch.arange(classes, device=masks.device), are_finite(features)
    labelled = winners != IGNORED
    owners = (winners[:, None] == labels[:, None]) & finite[:, None, None]
    order = owners.sum(2).argsort(dim=1, descending=True, stable=True)  # the largest segment first
    owners = owners[torch.arange(len(owners), device=masks.device)[:, None], order]
    usable, slots = finite & labelled.any(1), order.where(owners.any(2), -1)
    return features, Regions(owners, slots, ~finite, torch.zeros_like(finite), usable, labelled)


def _votes(masks: Tensor, grid: Sequence[int], classes: int) -> Tensor:
    """The classes of a few evenly spread pixels of each position, as ``(images, pixels, *grid)``."""
    shape = [len(masks)]
    for axis, cells in enumerate(grid, 1):
        voters = min(_VOTERS, math.ceil(masks.shape[axis] / cells))
        places = (np.arange(cells * voters) + 0.5) * masks.shape[axis] / (cells * voters)
        masks, shape = (
            masks.index_select(axis, from_host(places.astype(np.int64), masks.device)),
            [*shape, cells, voters],
        )
    votes = masks.reshape(shape).permute(0, *range(2, len(shape), 2), *range(1, len(shape), 2))
    return _classes(votes.flatten(1, len(grid)), classes)


def _classes(masks: Tensor, classes: int) -> Tensor:
    """Class indices, -1 outside all boxes, and `IGNORED`."""
    values = masks.nan_to_num(-1).long() if masks.is_floating_point() else masks.long()
    return values.where((values >= 0) & (values < classes), IGNORED).masked_fill(values == OUTSIDE, -1)
