"""Proposals as one padded tensor, and the features under them.

Boxes are xyxy in pixels, max exclusive. A batch of them is ``(images, proposals, 4)``, and a box with no area is
padding. So a batch needs no mask beside it, and a box that a crop has pushed off the image drops out by itself.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.types import Device
from torchvision.ops import box_iou, clip_boxes_to_image, roi_align

from hint_lightning.core.errors import ConfigurationError

MAX_PROPOSALS = 10_000
_SMALL_MAP = 256  # positions; up to here a matrix product is quicker than sampling each channel


def has_area(boxes: Tensor) -> Tensor:
    """Tell real boxes from padding: ``(..., 4)`` to a boolean ``(...)``."""
    return (boxes[..., 2:] > boxes[..., :2]).all(-1)


def check_boxes(boxes: Tensor, name: str) -> None:
    """Refuse ``(boxes, 4)`` whose corners are not finite, in the right order and in pixels."""
    wrong = ~boxes.isfinite().all(-1) | (boxes[:, 2:] < boxes[:, :2]).any(-1)
    if wrong.any():
        raise ConfigurationError(
            f"An image's {name} must be finite (x_min, y_min, x_max, y_max) in pixels; got {boxes[wrong][0].tolist()}. "
            "torchvision.ops.box_convert converts other formats."
        )
    if (boxes.abs() <= 1).all() and (boxes % 1).any():
        raise ConfigurationError(
            f"An image's {name} must be in pixels, and these all lie in [0, 1]. Multiply them by its width and height."
        )


def stack_proposals(proposals: Tensor | Sequence[Tensor], size: Sequence[int], device: Device = "cpu") -> Tensor:
    """Clip each image's proposals to the image, drop the empty and the repeated, sort the rest and pad.

    Sorting makes every later tie fall the same way whatever order the boxes came in. An image that is left with
    nothing gets the whole image as its one proposal.

    Args:
        proposals: For each image, ``(proposals, 4)``.
        size: The images' height and width.
        device: Where the result goes.

    Returns:
        ``(images, proposals, 4)`` in float32.
    """
    boxes = pad_sequence([_as_rows(torch.as_tensor(own, device=device)) for own in proposals], batch_first=True)
    check_boxes(boxes.flatten(0, 1), "proposals")
    height, width = size
    spare = boxes.new_zeros(len(boxes), 1, 4)  # becomes the whole image where nothing else is left
    boxes = clip_boxes_to_image(torch.cat([boxes, spare], 1), (height, width))
    boxes[~has_area(boxes).any(1), -1] = boxes.new_tensor([0, 0, width, height])
    for corner in reversed(range(4)):
        boxes = _sort_by(boxes, boxes[..., corner])
    keep = has_area(boxes)
    keep[:, 1:] &= (boxes[:, 1:] != boxes[:, :-1]).any(-1)
    most_kept = int(keep.sum(1).max())
    return _sort_by(boxes * keep[..., None], ~keep)[:, :most_kept]


def _as_rows(boxes: Tensor) -> Tensor:
    """Check one image's proposals, and give them as a plain ``(boxes, 4)`` float tensor."""
    if not boxes.numel():
        boxes = boxes.new_zeros(0, 4)
    boxes = boxes.as_subclass(Tensor).float()
    if boxes.shape[1:] != (4,):
        raise ConfigurationError(f"An image's proposals must have shape (boxes, 4); got {tuple(boxes.shape)}.")
    if len(boxes) > MAX_PROPOSALS:
        raise ConfigurationError(f"An image has {len(boxes)} proposals; the limit is {MAX_PROPOSALS}.")
    return boxes


def _sort_by(boxes: Tensor, key: Tensor) -> Tensor:
    return take(boxes, key.argsort(dim=1, stable=True))


def take(boxes: Tensor, indices: Tensor) -> Tensor:
    """Pick ``(images, n)`` indices from each image's own boxes, giving ``(images, n, 4)``."""
    return boxes.take_along_dim(indices[..., None], 1)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of ``(images, n, 4)`` with ``(images, m, 4)``, as ``(images, n, m)``; 0 for padding."""
    return torch.vmap(box_iou)(first, second).nan_to_num(0.0)


def enlarge(boxes: Tensor, factor: float) -> Tensor:
    """Scale boxes about their centres."""
    margin = (boxes[..., 2:] - boxes[..., :2]) * (factor - 1) / 2
    return boxes + torch.cat([-margin, margin], -1)


def pool_boxes(maps: Tensor, boxes: Tensor, size: Sequence[int], bins: int) -> Tensor:
    """Average a feature map over a grid of bins in each box, by RoI Align; what lies off the map counts as zero.

    Args:
        maps: ``(images, channels, height, width)``, of any stride.
        boxes: ``(images, proposals, 4)`` in the images' pixels.
        size: The images' height and width.
        bins: Bins along each side of a box.

    Returns:
        ``(images, proposals, bins * bins * channels)``.
    """
    height, width = maps.shape[-2:]
    boxes = boxes * boxes.new_tensor([width / size[1], height / size[0]] * 2)
    if height * width > _SMALL_MAP:
        pooled = roi_align(maps.float(), list(boxes), bins, aligned=True).movedim(1, -1).to(maps.dtype)
    else:
        rows = _bin_weights(boxes[..., 1::2], height, bins)
        columns = _bin_weights(boxes[..., 0::2], width, bins)
        weights = (rows[:, :, None, :, None] * columns[:, None, :, None, :]).to(maps.dtype)
        pooled = weights.reshape(len(maps), -1, height * width) @ maps.flatten(2).mT
    return pooled.reshape(*boxes.shape[:2], -1)


def _bin_weights(spans: Tensor, length: int, bins: int) -> Tensor:
    """RoI Align is linear and separable, so aligning an identity matrix gives its weights along one axis."""
    start, end = spans.flatten(0, 1).unbind(-1)
    strips = torch.stack([start, torch.zeros_like(start), end, torch.ones_like(end)], -1)
    identity = torch.eye(length, dtype=spans.dtype, device=spans.device)[None, :, None]
    return roi_align(identity, [strips], (1, bins), aligned=True)[:, :, 0].mT.contiguous()
