"""Turn a detector's boxes into segments."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError

OUTSIDE, NOT_A_BOX = -(2**24), 2**24  # labels that no data set uses
_SIDE = 192


def painted(boxes: Tensor, labels: Tensor, size: Sequence[int], outside: int) -> Tensor:
    """Paint boxes with their labels, the small ones on top, without waiting for the device.

    Args:
        boxes: ``(images, objects, 4)`` xyxy in pixels. An empty one is padding.
        labels: ``(images, objects)``.
        size: The images' height and width.
        outside: The label of what no box covers.

    Returns:
        ``(images, h, w)``, at most 192 a side. An image whose boxes have another form is filled with `NOT_A_BOX`.
    """
    boxes = boxes.reshape(len(boxes), -1, boxes.shape[-1]) if boxes.numel() else boxes.new_zeros(len(boxes), 0, 4)
    labels = labels.reshape(len(labels), labels[0].numel())
    if boxes.shape != (*labels.shape, 4):
        raise ConfigurationError(
            f"Boxes must be (objects, 4), with a label each; got {tuple(boxes.shape[1:])} and {labels.shape[1]} labels."
        )
    y, x = ((torch.arange(min(_SIDE, side), device=boxes.device) + 0.5) * max(1, side / _SIDE) for side in size)
    canvas = boxes.new_full((len(boxes), len(y), len(x)), outside, dtype=torch.int32)
    sides = boxes[:, :, 2:] - boxes[:, :, :2]
    order = sides.prod(2).argsort(dim=1, descending=True, stable=True)
    ordered = boxes.gather(1, order[:, :, None].expand(-1, -1, 4))[..., None, None]
    for box, label in zip(ordered.unbind(1), labels.to(boxes.device).gather(1, order).int().unbind(1), strict=True):
        left, top, right, bottom = box.unbind(1)
        inside = ((left <= x) & (x < right)) & ((top <= y[:, None]) & (y[:, None] < bottom))
        canvas = label[:, None, None].where(inside, canvas)
    are_shares = (boxes <= 1).all((1, 2)) & (boxes > 0).any((1, 2))
    return canvas.masked_fill(((sides < 0).any((1, 2)) | are_shares)[:, None, None], NOT_A_BOX)
