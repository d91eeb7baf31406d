"""A data set whose proposals are found before augmentation, and then follow the image through it."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.ops import clip_boxes_to_image
from torchvision.transforms.v2 import functional

from hint_lightning.concepts.finding import find_class_names
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.data.images import at_full_depth, to_channels
from hint_lightning.min_entropy.boxes import check_boxes, stack_proposals
from hint_lightning.min_entropy.cache import cached
from hint_lightning.min_entropy.proposals import Proposals
from hint_lightning.min_entropy.voc import VOC_CLASSES, as_annotated, is_voc, read_voc


class RegionDataset(Dataset[dict[str, Any]]):
    """Adds proposals to the items of another data set. Load it with ``collate_fn=collate_regions``.

    An item is a dict of ``image``, ``label`` and ``proposals``, with ``boxes`` and so on where the source has them.
    Boxes come out in whole pixels, which half precision leaves alone.

    Args:
        dataset: Gives ``(image, label)``, ``(image, label, boxes)``, ``(image, VOC annotation)`` or dicts with
            ``image`` and ``label``. Leave random transforms out of it: they would make every image new to the cache.
        proposals: The default is `GridProposals`. Others are cached in memory, which loader workers lose after each
            epoch unless they are persistent; `CachedProposals` with a ``dirpath`` lasts.
        transform: A ``torchvision.transforms.v2`` transform. It gets a float image in [0, 1] and the boxes.
        classes: The class names in label order; by default the source's, or else VOC's.

    Example:
        >>> item = RegionDataset([(Image.new("RGB", (64, 48)), 1)])[0]
        >>> item["image"].shape, item["label"], item["proposals"].shape[1]
        (torch.Size([3, 48, 64]), 1, 4)
    """

    def __init__(
        self,
        dataset: Any,
        *,
        proposals: Proposals | None = None,
        transform: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.dataset = dataset
        self.proposals = cached(proposals)
        self.transform = transform
        self.classes = find_class_names(SimpleNamespace(dataset=dataset), None) if classes is None else list(classes)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = self._read(self.dataset[index])
        image = item["image"]
        truth = torch.as_tensor(item.get("boxes", ())).float().reshape(-1, 4)
        check_boxes(truth, "boxes")
        proposals = item["proposals"] if "proposals" in item else self.proposals(image)
        proposals = stack_proposals([proposals], image.shape[-2:])[0]
        boxes = torch.cat([truth.as_subclass(Tensor), proposals])  # both go through the transform together
        if self.transform is not None:
            image, boxes = _transformed(self.transform, image, boxes)
        boxes = boxes.round().long()
        item["image"] = image
        item["proposals"] = clip_boxes_to_image(boxes[len(truth) :], image.shape[-2:])
        if "boxes" in item:
            item["boxes"] = boxes[: len(truth)]
        return item

    def _read(self, source: Any) -> dict[str, Any]:
        """Turn the source's item into a new dict, with a float image and any VOC annotation unpacked."""
        item = _as_dict(source)
        image = item["image"]
        if isinstance(image, Image.Image):  # the source's boxes refer to its pixels, so EXIF alone must not turn it
            if is_voc(item["label"]):
                image = as_annotated(image, item["label"])
            image = to_channels(at_full_depth(image))
        item["image"] = functional.to_dtype(functional.to_image(image), torch.float32, scale=True).as_subclass(Tensor)
        if is_voc(item["label"]):
            item |= read_voc(item["label"], self.classes or VOC_CLASSES, item["image"].shape[-2:])
        return item


def _as_dict(source: Any) -> dict[str, Any]:
    if isinstance(source, tuple | list) and len(source) >= 2:
        boxes = [part for part in source[2:] if getattr(part, "shape", ())[-1:] == (4,)]
        item = {"image": source[0], "label": source[1]}
        if boxes:
            item["boxes"] = boxes[0]
        return item
    if isinstance(source, Mapping) and {"image", "label"} <= source.keys():
        return dict(source)
    found = f"a dict with keys {listing(source)}" if isinstance(source, Mapping) else f"a {type(source).__name__}"
    raise ConfigurationError(f"An item must be (image, label), or a dict with 'image' and 'label'; got {found}.")


def _transformed(transform: Callable[..., Any], image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    wrapped = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(image.shape[-2], image.shape[-1]))
    advice = "transform must take and return (image, boxes), as those of torchvision.transforms.v2 do"
    try:
        image, moved = transform(tv_tensors.Image(image), wrapped)
    except TypeError as error:
        raise ConfigurationError(f"{advice} ({error}).") from error
    if moved.shape != boxes.shape:
        raise ConfigurationError(f"{advice}, and keep every box; empty ones are dropped later.")
    return image.as_subclass(Tensor), moved.as_subclass(Tensor)
