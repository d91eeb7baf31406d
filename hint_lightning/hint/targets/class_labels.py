"""The paper's targets: an image's class holds where its saliency is high."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import Batch, check_label_range, is_known, present_classes
from hint_lightning.data.labels import checked_slots, class_slots, is_label
from hint_lightning.data.selection import Indices
from hint_lightning.hint.regions import responsible_regions
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placed, Placements, Targets

_NO_CLASSIFIER = 'If the outputs are not class logits, pass regions="image".'


class ClassTargets(Targets):
    """Targets whose labels are class indices or multi-hot rows, wherever in the image they are taken to hold."""

    has_class_labels = True

    def worst(self, labels: Tensor, classes: int) -> Tensor:
        """The largest class index, or infinity if a value is no label at all. It does not wait for the device."""
        is_multi_hot = labels.numel() > len(labels)
        fits = is_label(labels.float().nan_to_num(-1), is_multi_hot).all()
        largest = labels.new_zeros(()) if is_multi_hot else class_slots(labels, classes).max()
        return largest.float().where(fits, torch.inf)

    def refuse(self, worst: float, classes: int) -> None:
        """Raise if what `worst` gave is not allowed."""
        if worst == torch.inf:
            raise ConfigurationError(
                "A batch's labels hold a fraction where a class index belongs, or more than 1 in a multi-hot row. "
                "batch_fn can convert them."
            )
        check_label_range(int(worst), classes)

    def check(self, labels: Tensor, classes: int) -> None:
        check_class_labels(labels, classes)


@dataclass(frozen=True)
class ClassLabels(ClassTargets):
    """Class indices or multi-hot labels. `responsible_regions` describes the two options."""

    aggregation: str
    threshold: float
    regions = "saliency"
    uses_head = True

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        if given is None and (names is None or not 2 <= len(names) <= outputs):
            names = [f"class {label}" for label in range(outputs)]
        hierarchy = as_hierarchy(given, names)
        classes = len(hierarchy.classes)
        if classes == outputs or given is None:
            return hierarchy, []
        raise ConfigurationError(
            f"The hierarchy has {classes} classes, and the model has outputs for {outputs}. Build the hierarchy with "
            f"classes= listing one name per output, or let logits_fn pick the outputs that are in use. "
            + _NO_CLASSIFIER
        )

    def place(self, reader: LayerReader, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        labels = class_slots(batch.labels, classes, batch.most_labels)
        presence = class_presence(batch.labels, classes) if batch.labels.numel() > len(batch) else None
        placed = {}
        for layer, found in reader(batch.images, labels.clamp_max(classes - 1), ordinals).items():
            regions = responsible_regions(found, labels, aggregation=self.aggregation, threshold=self.threshold)
            placed[layer] = Placed(found.features, replace(regions, multi_hot=presence), found.effects)
        return placed


def class_presence(labels: Tensor, classes: int) -> Tensor:
    """Turn class indices or multi-hot labels into ``(images, classes)``: 1, 0, or -1 for unknown."""
    if labels.shape[1:] == (classes,) and classes > 1:
        return present_classes(labels).char().where(is_known(labels), -1)
    slots = class_slots(labels, classes)
    return (slots == torch.arange(classes, device=labels.device)).char().where(slots >= 0, -1)


def check_class_labels(labels: Tensor, classes: int) -> None:
    """`checked_slots`, with a pointer to the other kinds of label."""
    try:
        checked_slots(labels, classes)
    except ConfigurationError as error:
        other = 'For a model that does not classify them, see regions="image", attributes= and segments=.'
        raise ConfigurationError(f"{error} {other}") from None
