"""The global and the local min-entropy losses."""

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.min_entropy.boxes import has_area, overlaps, take

IGNORED = -100  # cross_entropy's default ignore_index


def two_streams(what: Tensor, where: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Share each class's probability among an image's regions, in logarithms.

    ``q[r, y] = softmax over classes(what)[r, y] * softmax over regions(where)[r, y]`` and ``P[y] = sum_r q[r, y]``.
    The softmax over classes includes a background with logit 0, so that one class, or none present, makes sense.

    Args:
        what: Class logits, ``(images, regions, classes)``.
        where: Region logits, of the same shape.
        present: Which regions exist, ``(images, regions)``.

    Returns:
        ``log q``, which is ``-inf`` for absent regions, and the logit of ``P``, ``(images, classes)``.
    """
    is_class = functional.pad(what, (0, 1)).log_softmax(-1)[..., :-1]
    is_other = (-is_class.clamp(max=-1e-7).expm1()).log()
    is_region = where.masked_fill(~present[..., None], -torch.inf).log_softmax(1)
    log_q = is_class + is_region
    return log_q, log_q.logsumexp(1) - (is_other + is_region).logsumexp(1)


def global_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The entropy ``-log P`` of each present class plus ``-log(1 - P)`` of each absent one, averaged over images.

    Args:
        logits: The logit of ``P``, ``(images, classes)``.
        labels: Multi-hot, of the same shape.
    """
    total = functional.binary_cross_entropy_with_logits(logits, labels.to(logits), reduction="sum")
    return total / max(len(logits), 1)


@torch.no_grad()
def local_targets(
    boxes: Tensor, objects: Tensor, labels: Tensor, *, positives: int = 32, negatives: int = 96
) -> Tensor:
    """Label each proposal by the pseudo-object that it overlaps most.

    From IoU 0.6 a proposal takes that object's class. From 0.1 to under 0.4 it is a hard negative; an image with no
    such proposal uses any under 0.4. The rest, and those past the two limits, are ignored. The closest are kept
    first, so no random numbers are drawn.

    Args:
        boxes: ``(images, proposals, 4)``.
        objects: Indices of the pseudo-objects among the proposals, ``(images, guesses, classes)``.
        labels: Boolean ``(images, classes)``; the objects of absent classes are not used.
        positives: The most positives in an image.
        negatives: The most negatives in an image.

    Returns:
        ``(images, proposals)``: a class, ``classes`` for background, or `IGNORED`.
    """
    most = max(int(labels.sum(1).max()), 1)
    present, classes = labels.to(torch.uint8).topk(most, 1)
    objects = objects.take_along_dim(classes[:, None], 2)
    iou = overlaps(boxes, take(boxes, objects.flatten(1))).unflatten(2, objects.shape[1:]).amax(2)
    iou, nearest = (iou * present[:, None]).max(2)
    far = (iou < 0.4) & has_area(boxes)
    hard = far & (iou >= 0.1)
    background = _closest(torch.where(hard.any(1, keepdim=True), hard, far), iou, negatives)
    targets = torch.full_like(nearest, IGNORED).masked_fill(background, labels.shape[1])
    return torch.where(_closest(iou >= 0.6, iou, positives), classes.gather(1, nearest), targets)


def _closest(chosen: Tensor, iou: Tensor, limit: int) -> Tensor:
    """Keep at most ``limit`` of each image's chosen proposals, those with the highest IoU."""
    order = iou.masked_fill(~chosen, -1).argsort(dim=1, descending=True, stable=True)
    return chosen & torch.zeros_like(chosen).scatter(1, order[:, :limit], True)


def local_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """One localization head's cross-entropy, with an image's positives and its negatives weighing half each.

    Args:
        logits: ``(images, proposals, classes + 1)``, background last.
        targets: From `local_targets`.
    """
    losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(targets)
    background = targets == logits.shape[-1] - 1
    groups = torch.stack([background, (targets != IGNORED) & ~background])
    means = (losses * groups).sum(2) / groups.sum(2).clamp(min=1)
    return means.sum() / max(2 * len(logits), 1)
