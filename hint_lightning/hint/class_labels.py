"""The paper's targets: an image's class holds where its saliency is high."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy, as_hierarchy
from hint_lightning.core.batches import Batch
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.labels import checked_slots, class_slots
from hint_lightning.core.selection import Indices
from hint_lightning.hint.regions import responsible_regions
from hint_lightning.hint.saliency import Probe
from hint_lightning.hint.targets import Placed, Placements, Targets

_NO_CLASSIFIER = 'If the outputs are not class logits, pass regions="image".'


@dataclass(frozen=True)
class ClassLabels(Targets):
    """Class indices or multi-hot labels. `responsible_regions` describes the two options."""

    aggregation: str
    threshold: float
    regions = "saliency"
    uses_head = has_class_labels = True

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        if given is None and (names is None or not 2 <= len(names) <= outputs):
            names = [f"class {label}" for label in range(outputs)]
        hierarchy = as_hierarchy(given, names)
        classes = len(hierarchy.classes)
        if classes == outputs:
            return hierarchy, []
        if given is None:
            return hierarchy, [
                f"The model has {outputs} outputs and the data set {classes} classes, taken as the first. "
                + _NO_CLASSIFIER
            ]
        raise ConfigurationError(
            f"The hierarchy has {classes} classes, and the model has outputs for {outputs}. Build the hierarchy with "
            f"classes= listing one name per output, or let logits_fn pick the outputs that are in use. "
            + _NO_CLASSIFIER
        )

    def check(self, labels: Tensor, classes: int) -> None:
        check_class_labels(labels, classes)

    def place(self, probe: Probe, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        labels = class_slots(batch.labels, classes)
        return {
            layer: Placed(found.features, responsible_regions(found, labels, **vars(self)), found.effects)
            for layer, found in probe(batch.images, labels.clamp_max(classes - 1), ordinals).items()
        }


def check_class_labels(labels: Tensor, classes: int) -> None:
    """`checked_slots`, with a pointer to the other kinds of label."""
    try:
        checked_slots(labels, classes)
    except ConfigurationError as error:
        other = 'For a model that does not classify them, see regions="image", attributes= and segments=.'
        raise ConfigurationError(f"{error} {other}") from None
