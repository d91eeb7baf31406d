"""Class labels that hold at every position of their image. They need no head and no gradient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.data.batches import Batch
from hint_lightning.data.labels import class_slots
from hint_lightning.data.selection import Indices
from hint_lightning.hint.regions import Regions, thinned
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placements, Targets
from hint_lightning.hint.targets.class_labels import ClassTargets, class_presence


@dataclass(frozen=True)
class ImageLabels(ClassTargets):
    """Class indices, or with ``overlap`` multi-hot labels."""

    overlap: bool = False
    regions = "image"

    def fitted(self, labels: Tensor) -> Targets:
        return replace(self, overlap=labels.numel() > len(labels))

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        return as_hierarchy(given, names), []

    def place(self, reader: LayerReader, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        if self.overlap:
            return in_whole_images(reader, batch.images, class_presence(batch.labels, classes))
        labels = class_slots(batch.labels, classes)
        features = {layer: thinned(maps) for layer, maps in reader.features(batch.images).items()}
        return {layer: (maps, Regions.everywhere(maps, labels)) for layer, maps in features.items()}


def in_whole_images(reader: LayerReader, images: Tensor, presence: Tensor) -> Placements:
    """Let the classes that are present in an image hold at all of its positions."""
    features = {layer: thinned(maps) for layer, maps in reader.features(images).items()}
    any_label = presence.new_zeros(len(presence), 1, dtype=torch.long)
    return {layer: (maps, Regions.everywhere(maps, any_label).shared_by(presence)) for layer, maps in features.items()}
