"""Boxes from masks, masks from boxes, and overlaps. Boxes are xyxy in pixels, max exclusive."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor


def largest_component_boxes(masks: Tensor) -> Tensor:
    """Box the largest connected part of each ``(images, H, W)`` mask: xyxy, max exclusive, zeros if it is empty."""
    return strongest_part_boxes(masks.float(), masks)


def strongest_part_boxes(maps: Tensor, masks: Tensor) -> Tensor:
    """`largest_component_boxes`, where a pixel counts with the square of its value in ``maps``."""
    boxes = np.zeros((len(masks), 4), dtype=np.float32)
    for box, own in zip(boxes, maps.square().masked_fill(~masks, 0).cpu().numpy(), strict=True):
        parts, count = ndimage.label(own > 0, structure=np.ones((3, 3)))
        if count:
            rows, columns = ndimage.find_objects(parts)[np.bincount(parts.ravel(), own.ravel())[1:].argmax()]
            box[:] = columns.start, rows.start, columns.stop, rows.stop
    return torch.from_numpy(boxes).to(masks.device)


def boxes_to_masks(boxes: Tensor, size: tuple[int, ...]) -> Tensor:
    """Fill ``(images, objects, 4)`` boxes into ``(images, H, W)`` masks."""
    y, x = (torch.arange(side, device=boxes.device) + 0.5 for side in size)
    left, top, right, bottom = boxes[..., None].unbind(2)
    return (((y >= top) & (y < bottom))[..., None] & ((x >= left) & (x < right))[:, :, None]).any(1)


def best_box_iou(boxes: Tensor, truth: Tensor) -> Tensor:
    """Each of ``(images, 4)`` boxes' IoU with the nearest of its image's ``(images, objects, 4)`` true boxes."""
    boxes = boxes[:, None].float()
    truth = truth.float()
    corners = torch.cat([boxes[..., :2].maximum(truth[..., :2]), boxes[..., 2:].minimum(truth[..., 2:])], dim=-1)
    overlap = area(corners)
    return (overlap / (area(boxes) + area(truth) - overlap).clamp_min(1e-12)).amax(1)


def area(boxes: Tensor) -> Tensor:
    """The areas of ``(..., 4)`` boxes."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp_min(0).prod(-1)
