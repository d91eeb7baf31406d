"""From a concept's map to a box, and scores of both against the user's annotations."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from hint_lightning.core.colours import resize
from hint_lightning.core.localization import BoxAccuracy, MaskIoU, PointingGame, boxes_to_masks, largest_component_boxes
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.gallery import KeptImage, Margins

METRICS = ("box_accuracy", "mask_iou", "pointing_game")
SIDE = 112
SMOOTHING, CUT = 0.07, 0.35


@dataclass(frozen=True)
class Annotation:
    """One image's true ``(objects, 4)`` boxes and ``(H, W)`` mask, either of which may be missing, at ``size``."""

    size: tuple[int, int]
    boxes: Tensor | None
    mask: Tensor | None


def boxes_from_margins(margins: Tensor, size: tuple[int, int]) -> Tensor:
    """Box the strongest part of each ``(images, h, w)`` map, in the pixels of an image of that ``size``."""
    maps = margins[:, None].float()
    sigma = SMOOTHING * min(maps.shape[2:])
    kernel = [min(2 * int(3 * sigma) + 1, 2 * side - 1) for side in maps.shape[2:][::-1]]
    maps = resize(gaussian_blur(maps, kernel, [sigma, sigma]), size)[:, 0]
    low, high = maps.amin((1, 2), keepdim=True), maps.amax((1, 2), keepdim=True)
    return largest_component_boxes(maps - low > CUT * (high - low))


def score_localization(
    images: Iterable[tuple[KeptImage, Annotation]], margins: Margins, membership: Tensor, ranks: Ranks
) -> Tensor:
    """Score each concept on the images of its classes, as ``(len(METRICS), concepts)``. This is a collective call."""
    sums = torch.zeros(2, len(METRICS), membership.shape[1], device="cpu")
    boxes, masks, points = metrics = BoxAccuracy(), MaskIoU(), PointingGame()
    for image, truth in images:
        labels = image.labels.cpu()
        concepts = membership[labels[labels >= 0]].any(0).nonzero()[:, 0]
        true_boxes, true_mask = (None if part is None else part[None].cpu() for part in (truth.boxes, truth.mask))
        target = boxes_to_masks(true_boxes, truth.size) if true_mask is None and true_boxes is not None else true_mask
        for concept, margin in zip(concepts, margins(image.features[None])[0].cpu()[concepts, None], strict=True):
            if target is None or margin.isnan().any():
                continue
            enlarged = resize(margin[None], truth.size)[0]
            points.update(enlarged, target)
            if true_boxes is not None:
                boxes.update(boxes_from_margins(margin, truth.size), true_boxes)
            if true_mask is not None:
                masks.update(enlarged > 0, true_mask)
            for row, metric in enumerate(metrics):
                sums[:, row, concept] += torch.stack([metric.total, metric.images])
                metric.reset()
    totals, counts = ranks.sum(sums)
    return totals / counts
