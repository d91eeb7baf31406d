"""Turn a detector's boxes, or one-hot masks, into segments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.errors import ConfigurationError

# Labels that no data set uses.
OUTSIDE = -(2**24)
NOT_A_BOX = 2**24
NOT_ONE_HOT = 2**23
_SIDE = 192


def painted(boxes: Tensor, labels: Tensor, size: Sequence[int]) -> Tensor:
    """Paint boxes with their labels, the small ones on top, without waiting for the device.

    Args:
        boxes: ``(images, objects, 4)`` xyxy in pixels. An empty one is padding.
        labels: ``(images, objects)``.
        size: The images' height and width.

    Returns:
        ``(images, h, w)``, at most 192 a side. What no box covers is `OUTSIDE`. An image whose boxes have another form
        is filled with `NOT_A_BOX`.
    """
    boxes = boxes.reshape(len(boxes), -1, boxes.shape[-1]) if boxes.numel() else boxes.new_zeros(len(boxes), 0, 4)
    labels = labels.reshape(len(labels), labels[0].numel())
    if boxes.shape != (*labels.shape, 4):
        raise ConfigurationError(
            f"Boxes must be (objects, 4), with a label each; got {tuple(boxes.shape[1:])} and {labels.shape[1]} labels."
        )
    y, x = ((torch.arange(min(_SIDE, side), device=boxes.device) + 0.5) * max(1, side / _SIDE) for side in size)
    canvas = boxes.new_full((len(boxes), len(y), len(x)), OUTSIDE, dtype=torch.int32)
    sides = boxes[:, :, 2:] - boxes[:, :, :2]
    order = sides.prod(2).argsort(dim=1, descending=True, stable=True)
    ordered = boxes.gather(1, order[:, :, None].expand(-1, -1, 4))[..., None, None]
    for box, label in zip(ordered.unbind(1), labels.to(boxes.device).gather(1, order).int().unbind(1), strict=True):
        left, top, right, bottom = box.unbind(1)
        inside = ((left <= x) & (x < right)) & ((top <= y[:, None]) & (y[:, None] < bottom))
        canvas = label[:, None, None].where(inside, canvas)
    are_shares = (boxes <= 1).all((1, 2)) & (boxes > 0).any((1, 2))
    return canvas.masked_fill(((sides < 0).any((1, 2)) | are_shares)[:, None, None], NOT_A_BOX)


def from_shares(boxes: Tensor, is_real: Tensor | None, size: Sequence[int], stated_size: Any = None) -> Tensor:
    """Turn Hugging Face's boxes into xyxy in pixels.

    They give centre and size as shares of the unpadded image. But an image processor that pads images and labels
    together makes them shares of the padded one, and states that size in the labels.

    Args:
        boxes: ``(images, objects, 4)``.
        is_real: ``(images, H, W)``: what is no padding, if any was added.
        size: The padded images' height and width.
        stated_size: The labels' ``"size"``, if they have one.
    """
    corners = torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], dim=-1)
    height: Tensor | int = size[0] if is_real is None else is_real[:, :, 0].sum(1, keepdim=True)
    width: Tensor | int = size[1] if is_real is None else is_real[:, 0].sum(1, keepdim=True)
    if is_real is not None and stated_size is not None:
        stated = torch.as_tensor(stated_size, device=boxes.device).reshape(-1, 2)
        is_of_padded = (stated[:, :1] == size[0]) & (stated[:, 1:] == size[1])
        height = torch.where(is_of_padded, size[0], height)
        width = torch.where(is_of_padded, size[1], width)
    left, top, right, bottom = corners.unbind(-1)
    return torch.stack([left * width, top * height, right * width, bottom * height], dim=-1)


def without_padding(canvas: Tensor, is_real: Tensor | None) -> Tensor:
    """Give the padding of what `painted` gave a label that is ignored."""
    if is_real is None:
        return canvas
    kept = functional.interpolate(is_real[:, None].float(), canvas.shape[1:], mode="nearest-exact")[:, 0]
    return canvas.masked_fill(kept == 0, -1)


def from_channels(masks: Tensor) -> Tensor:
    """Turn ``(images, classes, *size)`` one-hot masks into class indices, without waiting for the device.

    A pixel of no class is `OUTSIDE`. One of several classes, or with another value than 0 or 1, is `NOT_ONE_HOT`.
    """
    is_one = masks == 1
    count = is_one.sum(1, dtype=torch.int32)
    is_wrong = (count > 1) | ~(is_one | (masks == 0)).all(1)
    indices = is_one.byte().argmax(1).int()
    return indices.masked_fill(count == 0, OUTSIDE).masked_fill(is_wrong, NOT_ONE_HOT)
