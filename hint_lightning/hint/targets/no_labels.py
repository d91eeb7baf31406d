"""Batches without labels. They give no concepts, but still show how far each layer has moved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.data.batches import IMAGES, Batch, named, read_inputs
from hint_lightning.data.selection import Indices
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placements, Targets

NO_LABELS_NOTE = (
    "The batches have no labels, so there are no concepts and no probes: only each layer's similarity and dead neurons "
    "are measured. For the rest, give labelled images in probe_data=, or pick the labels out with batch_fn."
)


@dataclass(frozen=True)
class NoLabels(Targets):
    """No layer gets the full analysis."""

    regions = "image"

    @classmethod
    def found_in(cls, batch: Any) -> bool:
        """Recognise a batch that holds images, and no other numbers but further views of them."""
        if isinstance(batch, Tensor):
            return True
        if isinstance(batch, Mapping):
            images = named([batch], IMAGES)
        elif isinstance(batch, tuple | list) and batch:
            images = batch[0]
        else:
            return False
        if isinstance(images, tuple | list) and images:
            images = images[0]
        return isinstance(images, Tensor) and _holds_no_labels(batch, images)

    def read(self, batch: Any) -> Batch:
        return read_inputs(batch)

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        return ConceptHierarchy.flat(["no class", "any class"]), [NO_LABELS_NOTE]

    def place(self, reader: LayerReader, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        return {}


def _holds_no_labels(item: Any, images: Tensor) -> bool:
    if isinstance(item, Mapping):
        item = list(item.values())
    if isinstance(item, tuple | list):
        return all(_holds_no_labels(part, images) for part in item)
    if isinstance(item, Tensor):  # a mask of class indices may have the shape of grey images
        is_view = item.is_floating_point() and item.ndim == images.ndim > 3 and item.shape[1] == images.shape[1] == 3
        return item is images or (is_view and not _is_one_hot(item, images))
    return item is None or isinstance(item, str)


def _is_one_hot(item: Tensor, images: Tensor) -> bool:
    """Tell masks of three classes from a view: they hold only 0 and 1, and the images do not. This waits."""
    return bool(((item == 0) | (item == 1)).all() & ((images != 0) & (images != 1)).any())
