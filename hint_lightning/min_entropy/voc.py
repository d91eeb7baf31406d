"""PASCAL VOC annotations, as ``torchvision.datasets.VOCDetection`` returns them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from hint_lightning.core.errors import ConfigurationError, describe, unknown_name
from hint_lightning.data.images import quarter_turn
from hint_lightning.min_entropy.boxes import has_area

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip


def is_voc(target: object) -> bool:
    """Tell a parsed annotation from a label."""
    return isinstance(target, Mapping) and "annotation" in target


def as_annotated(image: Image.Image, target: Mapping[str, Any]) -> Image.Image:
    """Turn an image as its EXIF tag asks, if the annotation's size shows that the boxes were drawn on it that way."""
    turn = quarter_turn(image)
    if turn is None or image.width == image.height:
        return image
    size = target["annotation"].get("size") or {}
    if str(size.get("height")) == str(image.width) and str(size.get("width")) == str(image.height):
        return image.transpose(turn)
    return image


def read_voc(target: Mapping[str, Any], classes: Sequence[str], size: tuple[int, int]) -> dict[str, Tensor]:
    """Give one image's multi-hot ``label``, and its objects' ``boxes``, ``box_labels`` and ``difficult``.

    VOC counts pixels from 1 and includes the last; the boxes returned count from 0 and exclude it. A box that
    overhangs the image is clipped, and one with nothing on the image is refused.

    Args:
        target: The parsed XML.
        classes: The class names in label order.
        size: The image's height and width.
    """
    annotation = target["annotation"]
    objects = annotation.get("object", [])
    where = f"The annotation of {annotation.get('filename', 'an image')}"
    try:
        names = [entry["name"] for entry in objects]
        corners = [[float(entry["bndbox"][key]) for key in ("xmin", "ymin", "xmax", "ymax")] for entry in objects]
        difficult = [bool(int(entry.get("difficult") or 0)) for entry in objects]
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigurationError(f"{where} has an object that cannot be read ({describe(error)}).") from error
    for name in names:
        if name not in classes:
            raise ConfigurationError(f"{where}: {unknown_name('class', name, classes)} Pass your own as classes=.")
    boxes = clip_boxes_to_image(torch.tensor(corners).reshape(-1, 4) - torch.tensor([1, 1, 0, 0]), size)
    for given, is_real in zip(corners, has_area(boxes), strict=True):
        if not is_real:
            raise ConfigurationError(f"{where} has a box, {given}, with no area on the {size[1]}x{size[0]} image.")
    labels = torch.tensor([classes.index(name) for name in names], dtype=torch.long)
    return {
        "label": torch.bincount(labels, minlength=len(classes)).clamp(max=1),
        "boxes": boxes,
        "box_labels": labels,
        "difficult": torch.tensor(difficult, dtype=torch.bool),
    }
