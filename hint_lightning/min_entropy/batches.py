"""Batches that carry proposals and boxes with classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate
from torchvision.ops import clip_boxes_to_image

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import BatchFn, check_label_range, converted, label_slots, present_classes, split_batch
from hint_lightning.min_entropy.boxes import check_boxes, has_area
from hint_lightning.min_entropy.voc import is_voc

UNKNOWN = -1
_RAGGED = ("proposals", "boxes", "box_labels", "difficult")


def collate_regions(items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A loader's ``collate_fn`` for dicts whose proposals and boxes differ in number. It pads them with zeros.

    Example:
        >>> items = [{"image": torch.zeros(3, 8, 8), "label": 0, "proposals": torch.ones(n, 4)} for n in (2, 5)]
        >>> collate_regions(items)["proposals"].shape  # (images, most proposals, 4)
        torch.Size([2, 5, 4])
    """
    if not isinstance(items[0], Mapping) or "image" not in items[0]:
        raise ConfigurationError("collate_regions takes dicts with an 'image'. Wrap the data set in RegionDataset.")
    sizes = sorted({tuple(item["image"].shape) for item in items})
    if len(sizes) > 1:
        raise ConfigurationError(
            f"The images of a batch differ in size: {sizes[0]} and {sizes[-1]}. Resize them, or use batch_size=1."
        )
    batch = default_collate([{key: value for key, value in item.items() if key not in _RAGGED} for item in items])
    return batch | {key: _padded([item[key] for item in items]) for key in _RAGGED if key in items[0]}


@dataclass(frozen=True)
class Objects:
    """The true objects of a batch, for measuring only.

    Attributes:
        boxes: ``(images, objects, 4)``, clipped to the image and padded with empty boxes.
        labels: ``(images, objects)``; `UNKNOWN` where the batch does not say.
        difficult: Boolean ``(images, objects)``: objects that detection may miss.
        given: The boxes before they were clipped.
    """

    boxes: Tensor
    labels: Tensor
    difficult: Tensor
    given: Tensor

    def __getitem__(self, index: Tensor) -> "Objects":
        return Objects(self.boxes[index], self.labels[index], self.difficult[index], self.given[index])

    @property
    def outside(self) -> Tensor:
        """Boolean ``(images, objects)``: boxes that lay wholly off the image, and are now empty."""
        return has_area(self.given) & ~has_area(self.boxes)

    def check(self, classes: int) -> None:
        """Refuse boxes or labels that cannot be right. This waits for the device."""
        check_boxes(self.given.flatten(0, 1), "boxes")
        if (self.labels >= classes).any():
            raise ConfigurationError(
                f"box_labels must count the {classes} classes from 0, with no background class; "
                f"got {int(self.labels.max())}."
            )


@dataclass(frozen=True)
class RegionBatch:
    """A batch as the model reads it.

    Attributes:
        images: ``(images, channels, H, W)``.
        labels: Boolean ``(images, classes)``.
        labelled: ``(images,)``; False where the class index was negative.
        largest_labels: ``(images,)``: each one's class index as it came, or 0 for multi-hot labels.
        multilabel: Whether the labels came multi-hot.
        proposals: Each image's, if the batch has them.
        annotations: ``boxes``, ``box_labels`` and ``difficult`` as they came, or None.
    """

    images: Tensor
    labels: Tensor
    labelled: Tensor
    largest_labels: Tensor
    multilabel: bool
    proposals: Tensor | Sequence[Tensor] | None
    annotations: Mapping[str, Any]

    @classmethod
    def read(cls, batch: Any, classes: int, batch_fn: BatchFn | None = None) -> "RegionBatch":
        """Read ``(images, labels)``, optionally followed by true boxes, or a dict. No value is checked yet."""
        batch = converted(batch, batch_fn)
        if isinstance(batch, tuple | list) and any(map(is_voc, batch)):
            raise ConfigurationError(
                "The batch holds raw VOC annotations. Wrap the data set in RegionDataset, and load it with "
                "collate_fn=collate_regions."
            )
        plain = split_batch(batch)
        named = batch if isinstance(batch, Mapping) else {}
        multilabel = plain.labels.shape[1:] == (classes,)
        if multilabel:
            labels = present_classes(plain.labels)
            indices = torch.zeros_like(labels[:, :1], dtype=torch.long)
        else:
            indices = label_slots(plain.labels, classes)
            labels = indices == torch.arange(classes, device=indices.device)
        return cls(
            images=plain.images,
            labels=labels,
            labelled=labels.any(1) | multilabel,
            largest_labels=indices[:, 0],
            multilabel=multilabel,
            proposals=named.get("proposals"),
            annotations={
                "boxes": plain.boxes,
                "box_labels": named.get("box_labels"),
                "difficult": named.get("difficult"),
            },
        )

    def check_labels(self) -> None:
        """Refuse a label that names no class. This waits for the device."""
        check_label_range(int(self.largest_labels.max()), self.labels.shape[1])

    def objects(self) -> Objects:
        """Clip the true boxes. Those without a class take the image's, if it has only one."""
        given = self.annotations["boxes"]
        if given is None:
            given = self.images.new_zeros(len(self.images), 0, 4).float()
        boxes = clip_boxes_to_image(given, (self.images.shape[-2], self.images.shape[-1]))
        only_class = torch.where(self.labels.sum(1) == 1, self.labels.byte().argmax(1), UNKNOWN)
        labels = self._per_box("box_labels", only_class[:, None].expand(boxes.shape[:2]))
        difficult = self._per_box("difficult", torch.zeros_like(labels))
        return Objects(boxes, labels, difficult.bool(), given)

    def _per_box(self, key: str, default: Tensor) -> Tensor:
        """An annotation with one number for each box, in the shape of its default."""
        values = self.annotations[key]
        if values is None:
            return default
        if not isinstance(values, Tensor):
            values = _padded(values)
        if values.numel() != default.numel():
            raise ConfigurationError(
                f"{key} must have one entry for each box, {tuple(default.shape)}; got {tuple(values.shape)}."
            )
        return values.reshape(default.shape).long()


def _padded(values: Sequence[Any]) -> Tensor:
    return pad_sequence([torch.as_tensor(value).as_subclass(Tensor) for value in values], batch_first=True)
