"""Find the images, concept labels, classes and masks in a user's batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import BatchFn, converted

_KEYS = (("image", "images"), ("concepts",), ("label", "labels"), ("masks",))
_FORMS = (
    "A batch must be (images, concepts, labels), optionally followed by masks, or a dict with the keys 'image', "
    "'concepts', 'label' and optionally 'masks'. batch_fn can convert it."
)


class ConceptBatch(NamedTuple):
    """A labelled batch.

    Attributes:
        images: ``(images, channels, H, W)`` in [-1, 1].
        concepts: ``(images, concepts)`` in [0, 1]; NaN where unknown.
        labels: ``(images,)`` class indices; negative where unknown.
        masks: Boolean ``(images, concepts, H, W)``; empty where unknown.
    """

    images: Tensor
    concepts: Tensor
    labels: Tensor
    masks: Tensor | None = None


def read_images(batch: Any, batch_fn: BatchFn | None = None) -> Tensor:
    """Take the images from a batch, which needs no labels."""
    images = find_images(batch, batch_fn)
    check_pixels(images)
    return images


def find_images(batch: Any, batch_fn: BatchFn | None = None) -> Tensor:
    """`read_images`, without the check of values that waits for the device."""
    return _as_images(_parts(batch, batch_fn)[0])


def read_batch(batch: Any, batch_fn: BatchFn | None = None, *, concepts: int, classes: int) -> ConceptBatch:
    """Read and check a batch for a model with so many concepts and classes."""
    found = find_batch(batch, batch_fn, concepts=concepts)
    check_values(found, classes)
    return found


def find_batch(batch: Any, batch_fn: BatchFn | None = None, *, concepts: int) -> ConceptBatch:
    """`read_batch`, without the check of values that waits for the device."""
    images, present, labels, masks = _parts(batch, batch_fn)
    count, _, *size = _as_images(images).shape
    present = _shaped("concepts", present, (count, concepts)).float()
    labels = _shaped("labels", labels, (count,)).float().nan_to_num(-1).long()
    if masks is not None:
        masks = _shaped("masks", masks, (count, concepts, *size)) > 0.5
    return ConceptBatch(images, present, labels, masks)


def check_values(batch: ConceptBatch, classes: int) -> None:
    """Refuse pixels and labels that are out of range."""
    images, present, labels, _ = batch
    check_pixels(images)
    outside = present[(present < 0) | (present > 1)]
    if outside.numel():
        raise ConfigurationError(f"Concept labels must lie in [0, 1], or be NaN if unknown; got {outside[0]:g}.")
    if labels.max() >= classes:
        raise ConfigurationError(f"Label {int(labels.max())} is out of range: there are {classes} classes.")


def check_pixels(images: Tensor) -> None:
    """Refuse images that are not in [-1, 1]."""
    if not images.is_floating_point() or images.abs().max() > 1.25:  # resampling overshoots a little
        low, high = torch.aminmax(images.float())
        raise ConfigurationError(
            f"Images must be floats in [-1, 1]; got {images.dtype} from {low:.3g} to {high:.3g}. "
            f"Use ToTensor() and then Normalize(0.5, 0.5)."
        )


def shape_or_type(value: Any) -> str:
    """Describe, for an error message, what came in place of a tensor of some shape."""
    if isinstance(value, Tensor):
        return str(tuple(value.shape))
    return f"a {type(value).__name__}"


def _parts(batch: Any, batch_fn: BatchFn | None) -> list[Any]:
    """The images, concepts, labels and masks, unchecked; None for each that the batch lacks."""
    batch = converted(batch, batch_fn)
    if isinstance(batch, Mapping):
        return [_first_present(batch, keys) for keys in _KEYS]
    if not isinstance(batch, tuple | list):
        batch = [batch]
    return [*batch, None, None, None, None][:4]


def _first_present(batch: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in batch:
            return batch[key]
    return None


def _as_images(images: Any) -> Tensor:
    if not isinstance(images, Tensor) or images.ndim != 4:
        raise ConfigurationError(f"Expected images of shape (images, channels, H, W); got {_kind(images)}. {_FORMS}")
    return images


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != shape:
        raise ConfigurationError(f"Expected {name} of shape {shape}; got {_kind(value)}. {_FORMS}")
    return value


def _kind(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"shape {tuple(value.shape)}"
    if value is None:
        return "nothing"
    return f"a {type(value).__name__}"
