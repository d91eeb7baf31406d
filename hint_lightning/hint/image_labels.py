"""Class labels that hold at every position of their image. They need no head and no gradient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.core.batches import Batch, present_classes
from hint_lightning.core.labels import class_slots
from hint_lightning.core.selection import Indices
from hint_lightning.hint.class_labels import check_class_labels
from hint_lightning.hint.regions import Regions, thinned
from hint_lightning.hint.saliency import Probe
from hint_lightning.hint.targets import Placements, Targets


@dataclass(frozen=True)
class ImageLabels(Targets):
    """Class indices, or with ``overlap`` multi-hot labels."""

    overlap: bool = False
    regions = "image"
    has_class_labels = True

    def fitted(self, labels: Tensor) -> Targets:
        return replace(self, overlap=labels.numel() > len(labels))

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        return as_hierarchy(given, names), []

    def check(self, labels: Tensor, classes: int) -> None:
        check_class_labels(labels, classes)

    def place(self, probe: Probe, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        if self.overlap:
            return in_whole_images(probe, batch.images, class_presence(batch.labels, classes))
        labels = class_slots(batch.labels, classes)
        features = {layer: thinned(maps) for layer, maps in probe.features(batch.images).items()}
        return {layer: (maps, Regions.everywhere(maps, labels)) for layer, maps in features.items()}


def class_presence(labels: Tensor, classes: int) -> Tensor:
    """Turn class indices or multi-hot labels into ``(images, classes)``: 1, 0, or -1 for unknown."""
    if labels.numel() == len(labels):
        slots = class_slots(labels, classes)
        return (slots == torch.arange(classes, device=labels.device)).char().where(slots >= 0, -1)
    if labels.shape[1:] != (classes,):
        class_slots(labels, classes)  # it words the error
    values = labels.float()
    return present_classes(values).char().where((values >= 0) & (values != 255), -1)


def in_whole_images(probe: Probe, images: Tensor, presence: Tensor) -> Placements:
    """Let the classes that are present in an image hold at all of its positions."""
    features = {layer: thinned(maps) for layer, maps in probe.features(images).items()}
    any_label = presence.new_zeros(len(presence), 1, dtype=torch.long)
    return {layer: (maps, Regions.everywhere(maps, any_label).shared_by(presence)) for layer, maps in features.items()}
