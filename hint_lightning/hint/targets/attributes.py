"""Yes-or-no labels for whole images, such as "striped", alone or beside class labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.concepts.names import fold
from hint_lightning.concepts.option import with_attributes
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.data.batches import LABELS, Batch, MissingPartError, items_of, named, outline, read_batch
from hint_lightning.data.labels import class_slots
from hint_lightning.data.selection import Indices
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placed, Placements, Targets
from hint_lightning.hint.targets.class_labels import ClassLabels, check_class_labels, class_presence
from hint_lightning.hint.targets.image_labels import in_whole_images

_NOT_ALLOWED = 2.0**100  # sets a wrong attribute above any class index


@dataclass(frozen=True)
class Attributes(Targets):
    """Attributes follow the classes, if there are any: in the hierarchy, and in the columns of the labels.

    Attributes:
        names: One for each column.
        placed_by: Gives the region of an image's class, in which its attributes then hold. By default they hold
            everywhere.
        beside_classes: Whether the batches also have class labels.
    """

    names: tuple[str, ...]
    placed_by: ClassLabels | None = None
    beside_classes: bool = False
    overlap = True

    @property
    def regions(self) -> str:  # type: ignore[override]
        return "saliency" if self.uses_head else "image"

    @property
    def uses_head(self) -> bool:  # type: ignore[override]
        return self.placed_by is not None

    def read(self, batch: Any) -> Batch:
        images, items = items_of(batch)
        tensors = [item for item in items if isinstance(item, Tensor)]
        values = named(items, ["attributes"])
        if values is None and tensors:  # unnamed, they are the last item of their shape, or else the last table
            values = max(reversed(tensors), key=lambda item: (item.shape[1:] == (len(self.names),), item.ndim == 2))
        if not isinstance(values, Tensor) or (values.ndim == 1 and named(items, ["attributes"]) is None and self._many):
            raise MissingPartError(
                f'Could not find a tensor of attributes in the batch, {outline(batch)}. Put it under "attributes", '
                f'as in batch_fn=lambda batch: {{"image": batch[0], "attributes": batch[2]}}.'
            )
        labels = next(iter(tensors), named(items, LABELS))
        has_labels = isinstance(labels, Tensor) and labels is not values and labels.ndim in (1, 2)
        table = values[:, None] if values.ndim == 1 else values
        if table.shape[1:] != (len(self.names),):
            raise ConfigurationError(
                f"attributes= has {len(self.names)} names, so the batch's attributes must have shape "
                f"(images, {len(self.names)}); got {tuple(values.shape)}."
            )
        found = read_batch((images, table))
        if not has_labels or len(labels) != len(table):
            return replace(found, labels=table.float())
        return replace(found, labels=torch.cat([labels.reshape(len(table), -1).to(table.device), table.float()], dim=1))

    def fitted(self, labels: Tensor) -> Targets:
        return replace(self, beside_classes=labels.shape[1] > len(self.names))

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        if not self.beside_classes or {*map(fold, names or ())} & {*map(fold, self.names)}:
            names = []
        elif given is None and self.uses_head and len(names or ()) != outputs:
            names = [f"class {label}" for label in range(outputs)]
        hierarchy = with_attributes(given, names, self.names)
        classes = hierarchy.classes[: -len(self.names)]
        if classes and not self.beside_classes:
            raise ConfigurationError(
                f"The hierarchy holds {listing(classes)}, which attributes= does not name, and the batch has no class "
                f"labels."
            )
        if self.uses_head and len(classes) != outputs:
            raise ConfigurationError(
                f'With regions="saliency", attributes hold where the image\'s class is salient. That needs labels and '
                f'names for the model\'s {outputs} classes; got {len(classes)}. regions="image" needs neither.'
            )
        return hierarchy, []

    def concepts(self, hierarchy: ConceptHierarchy) -> list[str]:
        classes = hierarchy.classes[: -len(self.names)]
        chosen = hierarchy.with_classes(classes).select(None) if classes else []
        chosen += [name for name in hierarchy.concepts if hierarchy.classes_of(name)[-1] >= len(classes)]
        return hierarchy.select(chosen)

    def check(self, labels: Tensor, classes: int) -> None:
        if classes > len(self.names):
            check_class_labels(labels[:, : -len(self.names)], classes - len(self.names))
        self.refuse(float(self.worst(labels, classes)), classes)

    def worst(self, labels: Tensor, classes: int) -> Tensor:
        own = labels[:, : -len(self.names)]
        values = labels[:, -len(self.names) :].nan_to_num(-1)
        worst = ((values != 0) & (values.abs() != 1)).any() * _NOT_ALLOWED
        if own.shape[1] == 1 and classes > len(self.names):
            worst = worst + class_slots(own, classes - len(self.names)).max()
        return worst

    def refuse(self, worst: float, classes: int) -> None:
        if worst >= _NOT_ALLOWED:
            raise ConfigurationError(
                "The batch's attributes are out of range: each must be 1 for yes, 0 for no, or -1 or NaN for unknown. "
                "batch_fn can convert them."
            )
        if classes > len(self.names):
            check_class_labels(torch.tensor([int(worst)], device="cpu"), classes - len(self.names))

    def place(self, reader: LayerReader, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        labels, values = batch.labels.tensor_split([-len(self.names)], dim=1)
        presence = values.nan_to_num(-1).clamp(-1, 1).char()
        classes = classes - len(self.names)
        if classes:
            presence = torch.cat([class_presence(labels, classes), presence], dim=1)
        if self.placed_by is None:
            return in_whole_images(reader, batch.images, presence)
        placed = self.placed_by.place(reader, replace(batch, labels=labels), ordinals, classes)
        return {layer: Placed(found[0], found[1].shared_by(presence)) for layer, found in placed.items()}

    @property
    def _many(self) -> bool:
        return len(self.names) > 1
