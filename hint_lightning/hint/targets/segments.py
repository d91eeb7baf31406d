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
from hint_lightning.core.devices import from_host, statistics_device
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import BOXES, LABELS, Batch, MissingPartError, items_of, named, outline, read_batch
from hint_lightning.data.selection import Indices
from hint_lightning.data.subclasses import plain
from hint_lightning.hint.regions import IGNORED, Regions, are_finite, thinned
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placements, Targets
from hint_lightning.hint.targets.image_labels import in_whole_images
from hint_lightning.hint.targets.painting import (
    NOT_A_BOX,
    NOT_ONE_HOT,
    OUTSIDE,
    from_channels,
    from_shares,
    painted,
    without_padding,
)
from hint_lightning.model.layout.geometry import Geometry, Span
from hint_lightning.model.layout.layouts import folded

_VOTERS = 5  # pixels along each side of a position
_LABEL_KEYS = (*LABELS, "class_labels")
_MASK_KEYS = ("segments", "mask", "masks", "seg", "segmentation")


@dataclass(frozen=True)
class Segments(Targets):
    """Masks, as class indices or one-hot, or a detector's boxes.

    Attributes:
        names: In label order. Where the user gave none, the plan fills them in.
        overlap: Whether a class holds wherever its image has it.
        from_boxes: Whether the batches were found to hold boxes.
    """

    names: tuple[str, ...]
    overlap: bool = False
    from_boxes: bool = False

    @classmethod
    def found_in(cls, batch: Any, *, is_listed: bool) -> "Segments | None":
        """Recognise a batch whose only labels are masks or boxes. ``is_listed``: `stacked_parts` has split it."""
        _, items = items_of(batch)
        label = _label_in(items)
        boxes = named(items, BOXES)
        if isinstance(label, Tensor) and label.ndim <= 2:
            has_a_label_each = isinstance(boxes, Tensor) and boxes.shape[:-1] == label.shape and label.ndim == 2
            return cls((), from_boxes=True) if has_a_label_each and (is_listed or label.shape[1] > 1) else None
        masks = label if isinstance(label, Tensor) else named(items, _MASK_KEYS)
        return cls(()) if isinstance(masks, Tensor) and masks.ndim > 2 else None

    @property
    def regions(self) -> str:  # type: ignore[override]
        return "image" if self.overlap else "segments"

    @property
    def by_position(self) -> bool:  # type: ignore[override]
        return not self.overlap

    def read(self, batch: Any) -> Batch:
        images, items = items_of(batch)
        label = _label_in(items)
        masks = named(items, ["segments"])
        if masks is None and isinstance(named(items, BOXES), Tensor) and isinstance(label, Tensor) and label.ndim <= 2:
            return self._from_boxes(read_batch((images, label)), items)
        if masks is None:
            others = [part for part in (label, named(items, _MASK_KEYS), *items) if isinstance(part, Tensor)]
            masks = max(others, key=lambda part: part.ndim > 2, default=None)
        if not isinstance(masks, Tensor) or masks.ndim < 2:
            raise MissingPartError(
                f'Could not find a tensor of segments in the batch, {outline(batch)}. Put it under "segments", as in '
                f'batch_fn=lambda batch: {{"image": batch[0], "segments": batch[2]}}.'
            )
        found = read_batch((images, masks))
        masks = found.labels[:, 0] if masks.shape[1:2] == (1,) else found.labels
        shape = found.images.shape
        sizes = [shape[1:axis] + shape[axis + 1 :] for axis in range(1, len(shape))]  # without the channels
        if len(shape) <= 3:
            sizes.append(shape[1:])
        if masks.ndim == len(shape) and masks.shape[1:] not in sizes and masks.shape[2:] in sizes:
            masks = from_channels(masks)
        if masks.shape[1:] not in sizes:
            raise ConfigurationError(
                f"Segments must hold a class index for each pixel, as (images, H, W); got {tuple(masks.shape)} for "
                f"images of shape {tuple(shape)}. batch_fn can resize them."
            )
        return replace(found, labels=masks)

    def _from_boxes(self, found: Batch, items: list[Any]) -> Batch:
        boxes = plain(named(items, BOXES))
        size = found.images.shape[-2:]
        is_real = named(items, ["pixel_mask"])
        if named(items, ["class_labels"]) is not None:
            boxes = from_shares(boxes, is_real, size, named(items, ["size"]))
        return replace(found, labels=without_padding(painted(boxes, found.labels, size), is_real))

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        has_labels = isinstance(given, ConceptHierarchy) and given.label_order != "unknown"
        hierarchy = given if has_labels else as_hierarchy(given, self.names)
        if len(hierarchy.classes) != len(self.names):
            raise ConfigurationError(
                f"segments= has {len(self.names)} names, and the hierarchy {len(hierarchy.classes)} classes."
            )
        return hierarchy.with_classes(self.names) if has_labels else hierarchy, []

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
        if worst == NOT_ONE_HOT:
            raise ConfigurationError(
                "Masks with a channel for each class must hold 0 or 1, and give no pixel two classes. batch_fn can "
                "pick one channel, or make class indices of them."
            )
        if worst == math.inf:
            raise ConfigurationError(
                "Segments must hold whole numbers. Read and resize them without scaling or blending, as ToTensor does."
            )
        if worst >= classes:
            cause = ' If 0 is the background, put "background" first.' if worst == classes else ""
            raise ConfigurationError(
                f"Segment label {worst:.0f} is out of range: there are {classes} names, for 0 to {classes - 1}. Name "
                f"every class in segments=.{cause} 255 and negative labels are ignored."
            )

    def place(self, reader: LayerReader, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        masks = batch.labels
        if masks.dtype == torch.int32 and fold(self.names[0]) == "background":  # only that type holds OUTSIDE
            masks = masks.masked_fill(masks == OUTSIDE, 0)
        if self.overlap:
            pixels = _classes(masks.flatten(1), classes)
            counts = pixels.new_zeros(len(pixels), classes + 2).scatter_(1, pixels + 2, 1)
            presence = counts[:, 2:].char().where(counts[:, 1:].any(1, keepdim=True), -1)
            return in_whole_images(reader, batch.images, presence)
        placed = {}
        for layer, features in reader.grids(batch.images).items():
            placed[layer] = _placed(features, masks, classes, reader.layouts[layer].geometry)
        return placed


def _label_in(items: list[Any]) -> Any:
    label = items[0] if items and isinstance(items[0], Tensor) else named(items, _LABEL_KEYS)
    return label if isinstance(label, Tensor) else named([label], _LABEL_KEYS)


def _placed(features: Tensor, masks: Tensor, classes: int, geometry: Geometry) -> tuple[Tensor, Regions]:
    if features.ndim - 1 != masks.ndim:
        geometry = Geometry()
        features = features.flatten(2, 1 + features.ndim - masks.ndim)  # a signal's layer has a height of 1
    votes = folded(_votes(masks, features.shape[2:], classes, geometry))
    winners = votes.to(statistics_device(votes.device)).mode(1, keepdim=True).values.to(votes.device)  # MPS has none
    features = thinned(folded(features))
    winners = thinned(winners).flatten(1)
    labels = torch.arange(classes, device=masks.device)
    finite = are_finite(features)
    labelled = winners != IGNORED
    owners = (winners[:, None] == labels[:, None]) & finite[:, None, None]
    order = owners.sum(2).argsort(dim=1, descending=True, stable=True)  # the largest segment first
    owners = owners[torch.arange(len(owners), device=masks.device)[:, None], order]
    usable = finite & labelled.any(1)
    slots = order.where(owners.any(2), -1)
    return features, Regions(owners, slots, ~finite, torch.zeros_like(finite), usable, labelled)


def _votes(masks: Tensor, grid: Sequence[int], classes: int, geometry: Geometry) -> Tensor:
    """The classes of a few evenly spread pixels of each position, as ``(images, pixels, *grid)``."""
    spans = geometry.spans_of(tuple(grid), len(grid))
    unused = iter(set(range(len(grid))) - {span.axis for span in spans if span is not None})
    placed = [span or Span(next(unused), 1) for span in spans]
    shape = [len(masks)]
    for axis, span in enumerate(placed, 1):
        side = masks.shape[axis]
        cells = grid[span.axis]
        voters = min(_VOTERS, math.ceil(side / cells))
        places = span.place((np.arange(cells * voters) + 0.5) / (cells * voters)) * side
        masks = masks.index_select(axis, from_host((places + 1e-6).clip(0, side - 1).astype(np.int64), masks.device))
        masks = masks if axis > 1 else _classes(masks, classes)
        is_padding = ((places < 0) | (places >= side)).reshape(-1, *[1] * (len(grid) - axis))
        if is_padding.any():
            masks = masks.masked_fill(from_host(is_padding, masks.device), IGNORED)
        shape += [cells, voters]
    cell_axes = [1 + 2 * place for place in np.argsort([span.axis for span in placed]).tolist()]
    return masks.reshape(shape).permute(0, *range(2, len(shape), 2), *cell_axes).flatten(1, len(grid))


def _classes(masks: Tensor, classes: int) -> Tensor:
    """Class indices, -1 outside all boxes, and `IGNORED`."""
    values = masks.nan_to_num(-1).long() if masks.is_floating_point() else masks.long()
    return values.where((values >= 0) & (values < classes), IGNORED).masked_fill(values == OUTSIDE, -1)
