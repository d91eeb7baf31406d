"""Find the images, labels and annotations in a user's batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError, describe, listing
from hint_lightning.data.annotations import as_boxes, as_masks
from hint_lightning.data.subclasses import Subclass, plain

BatchFn = Callable[[Any], Any]
Inputs = Tensor | tuple[Tensor, ...]  # the images, alone or followed by the model's other inputs

IMAGES = ("image", "images", "img", "pixel_values", "x", "input", "inputs", "data")
LABELS = ("label", "labels", "target", "targets", "y", "class", "cls", "gt_label")
BOXES = ("boxes", "box", "bboxes", "bbox", "bbox_xyxy")
_MASKS = ("masks", "mask", "gt_mask")


@dataclass(frozen=True)
class Batch:
    """A batch in the package's own form.

    Attributes:
        images: ``(images, ...)``, as the model takes them.
        labels: ``(images,)`` class indices, or ``(images, classes)`` multi-hot.
        boxes: ``(images, objects, 4)`` xyxy in pixels, padded with empty boxes.
        masks: ``(images, H, W)`` boolean.
        extras: The model's other inputs, each with one row an image.
        subclass: That of the images as they came. Here, all tensors are plain.
        features: Layers' ``(images, neurons, *grid)`` outputs, where they were read in the user's own step.
        averages: Their ``(images, neurons)`` means over positions and views, likewise.
        left_out: Marks the images that this step did not give to the model, if there are any.
        odd_masks: ``(images,)``: marks the masks that had no single meaning; see `as_masks`.
        most_labels: The most that one image has among multi-hot labels, where the host already knows that.
    """

    images: Tensor
    labels: Tensor
    boxes: Tensor | None = None
    masks: Tensor | None = None
    extras: tuple[Tensor, ...] = ()
    subclass: Subclass | None = None
    features: Mapping[str, Tensor] = field(default_factory=dict)
    averages: Mapping[str, Tensor] = field(default_factory=dict)
    left_out: np.ndarray | None = None
    odd_masks: Tensor | None = None
    most_labels: int | None = None

    @property
    def inputs(self) -> Inputs:
        """What the model is called with."""
        return join_inputs(self.images, self.extras)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> "Batch":
        return self._each(lambda tensor: tensor[index])

    def take(self, rows: np.ndarray) -> "Batch":
        """Copy some images out of the loader's memory, and out of inference mode, without waiting for a GPU."""
        return self._each(lambda tensor: tensor.detach().index_select(0, from_host(rows, tensor.device)))

    def without_left_out(self, places: np.ndarray) -> np.ndarray:
        """Put -1 into the images' places where they are left out."""
        return places if self.left_out is None else np.where(self.left_out, -1, places)

    @classmethod
    def joined(cls, parts: "Sequence[Batch]") -> "Batch":
        """Join batches of one `form`, without their boxes and masks."""
        first = parts[0]
        if len(parts) == 1:
            return replace(first, boxes=None, masks=None)
        return cls(
            images=torch.cat([part.images for part in parts]),
            labels=torch.cat([part.labels for part in parts]),
            extras=tuple(map(torch.cat, zip(*(part.extras for part in parts), strict=True))),
            features={layer: torch.cat([part.features[layer] for part in parts]) for layer in first.features},
            averages={layer: torch.cat([part.averages[layer] for part in parts]) for layer in first.averages},
        )

    @property
    def form(self) -> list[torch.Size]:
        """The shapes of one image's tensors."""
        tensors = (self.images, self.labels, *self.extras, *self.features.values(), *self.averages.values())
        return [tensor.shape[1:] for tensor in tensors]

    def copy(self) -> "Batch":
        """`take` every image."""
        return self.take(np.arange(len(self)))

    def _each(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(
            self,
            images=change(self.images),
            labels=change(self.labels),
            boxes=None if self.boxes is None else change(self.boxes),
            masks=None if self.masks is None else change(self.masks),
            extras=tuple(map(change, self.extras)),
            features={layer: change(tensor) for layer, tensor in self.features.items()},
            averages={layer: change(tensor) for layer, tensor in self.averages.items()},
            left_out=None,
            odd_masks=None if self.odd_masks is None else change(self.odd_masks),
        )


def split_inputs(inputs: Inputs) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The images, and the model's other inputs."""
    if isinstance(inputs, Tensor):
        return inputs, ()
    return inputs[0], tuple(inputs[1:])


def join_inputs(images: Tensor, extras: Sequence[Tensor]) -> Inputs:
    """Undo `split_inputs`."""
    return (images, *extras) if extras else images


def each_input(inputs: Inputs, change: Callable[[Tensor], Tensor]) -> Inputs:
    """Change the images and the other inputs alike."""
    return change(inputs) if isinstance(inputs, Tensor) else tuple(map(change, inputs))


def pair_of(inputs: Inputs) -> Inputs:
    """Copy a batch's first and last image."""
    return each_input(inputs, lambda tensor: tensor.detach()[[0, -1]])


class MissingPartError(ConfigurationError):
    """The batch does not hold what was looked for."""


def converted(batch: Any, batch_fn: BatchFn | None) -> Any:
    """Apply the user's ``batch_fn``, if there is one."""
    try:
        return batch if batch_fn is None else batch_fn(batch)
    except (TypeError, AttributeError, LookupError) as error:
        raise MissingPartError(f"batch_fn failed on the batch ({describe(error)}).") from error


def split_batch(batch: Any, batch_fn: BatchFn | None = None) -> Batch:
    """`read_batch`, for a method that gives the model nothing but images."""
    found = read_batch(batch, batch_fn)
    if found.extras:
        raise ConfigurationError(
            f"The batch holds {len(found.extras) + 1} inputs for the model, and only HINT takes more than one. "
            f"Let batch_fn return (images, labels), and logits_fn give the other inputs a fixed value."
        )
    return found


def read_batch(batch: Any, batch_fn: BatchFn | None = None) -> Batch:
    """Read ``batch_fn(batch)``, or the batch itself.

    It may be ``(images, labels)`` followed by boxes or masks, or a dict or object with the usual names. In place of
    the images there may be a tuple of the model's inputs, the images first.
    """
    batch = converted(batch, batch_fn)
    if isinstance(batch, tuple | list) and len(batch) >= 2:
        images, labels, *rest = batch
        holders = [batch, labels, *rest]
    else:
        images = named([batch], IMAGES)
        labels = named([batch], LABELS)
        rest = []
        holders = [batch, labels]
    if isinstance(labels, Mapping):
        labels = named([labels], LABELS)
    images, *extras = images if isinstance(images, tuple | list) and images else [images]
    rows = {part.shape[:1] if isinstance(part, Tensor) else () for part in (images, labels, *extras)}
    if len(rows) > 1 or () in rows:
        raise MissingPartError(
            f"Could not find images and labels in the batch, {outline(batch)}. "
            f"Pass batch_fn=lambda batch: (images, labels), returning two tensors, or ((images, other), labels) "
            f"for a model with a second input."
        )
    boxes = _first(as_boxes(value, images) for value in [named(holders, BOXES), *rest])
    masks, odd_masks = _first(as_masks(value, images) for value in [named(holders, _MASKS), *rest]) or (None, None)
    found = Batch(images, labels, boxes, masks, tuple(extras), Subclass.of(images), odd_masks=odd_masks)
    return found._each(plain)


def read_inputs(batch: Any, batch_fn: BatchFn | None = None) -> Batch:
    """`read_batch` where labels are not needed, and the batch may be a bare tensor. Every label is -1."""
    batch = converted(batch, batch_fn)
    inputs = batch if isinstance(batch, Tensor) else items_of(batch)[0]
    images = inputs[0] if isinstance(inputs, tuple | list) and inputs else inputs
    if not isinstance(images, Tensor) or not images.ndim:
        raise MissingPartError(
            f"Could not find images in the batch, {outline(batch)}. Pass batch_fn=lambda batch: images."
        )
    return read_batch((inputs, torch.full(images.shape[:1], -1, device=images.device)))


def items_of(batch: Any) -> tuple[Any, list[Any]]:
    """A batch's images, and all that may be or hold its labels."""
    if isinstance(batch, tuple | list) and batch:
        return batch[0], [*batch[1:], batch]
    return named([batch], IMAGES), [batch, named([batch], LABELS)]


def is_known(labels: Tensor) -> Tensor:
    """Mark the multi-hot labels that say yes or no. A negative one, NaN or 255 is unknown."""
    values = labels.float()
    return (values >= 0) & (values != 255)


def present_classes(labels: Tensor) -> Tensor:
    """Turn ``(images, classes)`` multi-hot labels into booleans. Soft ones count from 0.5, and their largest always."""
    labels = labels.float().where(is_known(labels), -1)
    return (labels >= labels.amax(1, keepdim=True).clamp(max=0.5)) & (labels > 0)


def label_slots(labels: Tensor, classes: int, most: int | None = None) -> Tensor:
    """List each image's labels as ``(images, most labels of one image)`` class indices, padded with -1.

    A negative index, as in ``ignore_index``, means no label. Multi-hot labels are read by `present_classes`,
    and wait for the device unless the ``most`` of one image is given.
    """
    if labels.ndim == 2 and labels.shape[1] == classes:
        present = present_classes(labels)
        marks, indices = present.byte().sort(dim=1, descending=True, stable=True)
        most = int(present.sum(1).max()) if most is None else most
        return torch.where(marks.bool(), indices, -1)[:, : max(1, most)]
    if labels.numel() != len(labels):
        raise ConfigurationError(
            f"Labels must be class indices, or multi-hot over the {classes} classes; got shape {tuple(labels.shape)}. "
            f"batch_fn can convert them."
        )
    indices = labels.round().nan_to_num(-1) if labels.is_floating_point() else labels
    return indices.reshape(-1, 1).long().clamp_min(-1)


def check_label_range(largest: int, classes: int, *, may_count_from_one: bool = False) -> None:
    """Refuse a label that names no class."""
    if largest >= classes:
        cause = " Do the labels count from 1?" if largest == classes and may_count_from_one else ""
        raise ConfigurationError(
            f"Label {largest} is out of range: there are {classes} classes, 0 to {classes - 1}.{cause} "
            f"batch_fn can renumber labels, or put -1 for one that is to be ignored."
        )


def named(containers: Sequence[Any], names: Sequence[str]) -> Any:
    """The first value that any of the dicts or objects holds under one of the names, or None."""
    holders = [container for container in containers if not isinstance(container, Tensor)]
    return _first(
        holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
        for holder in holders
        for name in names
    )


def _first(values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def outline(batch: Any) -> str:
    """Describe a batch for an error message."""
    if isinstance(batch, Mapping):
        return f"a dict with keys {listing(batch)}"
    if isinstance(batch, tuple | list):
        return f"a {type(batch).__name__} of {listing(type(item).__name__ for item in batch)}"
    return f"a {type(batch).__name__}"
