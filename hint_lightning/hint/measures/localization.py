"""From a concept's map to a box, and scores of both against the user's annotations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch
from hint_lightning.data.boxes import boxes_to_masks, largest_component_boxes
from hint_lightning.data.colours import resize, shrink
from hint_lightning.hint.measures.fit import ConceptClassifier
from hint_lightning.hint.pictures.gallery import KeptImage
from hint_lightning.model.layout.axes import Size, input_size, is_picture

METRICS = ("box_accuracy", "mask_iou", "pointing_game")
SIDE = 112
CUTS = (0.2, 0.3, 0.4, 0.5)
_SPREADING_ROUNDS = 2
_LARGEST_GRID = 32


@dataclass(frozen=True)
class Annotation:
    """One image's true ``(objects, 4)`` boxes and ``(H, W)`` mask, either of which may be missing, at ``size``."""

    size: tuple[int, int]
    boxes: Tensor | None
    mask: Tensor | None

    @classmethod
    def of(cls, batch: Batch, row: int, axes: str = "") -> "Annotation | None":
        """Scale one image's boxes and mask down to the size at which they are scored."""
        if (batch.boxes is None and batch.masks is None) or not is_picture(axes):
            return None
        height, width = input_size(batch.images.shape, axes)
        scale = min(1, SIDE / max(height, width))
        boxes = None if batch.boxes is None else batch.boxes[row] * scale
        mask = None if batch.masks is None else shrink(batch.masks[None, None, row], SIDE)[0, 0] > 0.5
        return cls((max(1, round(height * scale)), max(1, round(width * scale))), boxes, mask)


def soft_masks(classifier: ConceptClassifier, margins: Tensor) -> Tensor:
    """Soft masks of where each concept is likelier than not at even odds. They keep one strong part from ruling."""
    return (2 * (margins + (classifier.cutoffs - classifier.priors).to(margins)[:, None, None])).sigmoid()


def spread(maps: Tensor, features: Tensor) -> Tensor:
    """Average each position of the maps with those that look like it, so that they cover whole objects.

    A classifier fires on an object's telling parts. The rest of the object resembles them more than the ground does.

    Args:
        maps: ``(images, maps, h, w)``.
        features: Standardised, ``(images, neurons, h, w)``. Their positive cosines are the weights. Only the
            most alike third of the positions counts, or a wide ground would drown a small object.
    """
    maps = shrink(maps, _LARGEST_GRID)
    unit = functional.normalize(shrink(features, _LARGEST_GRID).flatten(2), dim=1)
    cosines = (unit.mT @ unit).relu_()
    least = cosines.topk(math.ceil(cosines.shape[1] / 3), dim=1).values[:, -1:]
    weights = functional.normalize(cosines * (cosines >= least), p=1, dim=1)
    values = maps.flatten(2)
    for _ in range(_SPREADING_ROUNDS):
        values = values @ weights
    return values.view_as(maps)


def boxes_from_maps(maps: Tensor, size: Size) -> Tensor:
    """Box each ``(images, h, w)`` map in an image of that ``size``: the mean box of its largest part at `CUTS`."""
    maps = resize(maps[:, None], size)[:, 0]
    low = maps.amin((1, 2), keepdim=True)
    high = maps.amax((1, 2), keepdim=True)
    return torch.stack([largest_component_boxes(maps - low > cut * (high - low)) for cut in CUTS]).mean(0)


def concept_boxes(classifier: ConceptClassifier, features: Tensor, size: Size) -> Tensor:
    """Box the concept of a refitted classifier, given a layer's ``(images, channels, h, w)`` features."""
    selected = features[:, list(classifier.neurons)]
    maps = soft_masks(classifier, classifier.margins(selected))
    return boxes_from_maps(spread(maps, classifier.standardised(selected))[:, 0], size)


def score_localization(
    images: Sequence[tuple[KeptImage, Annotation]], classifier: ConceptClassifier, membership: Tensor, ranks: Ranks
) -> Tensor:
    """Score each concept on the images of its classes, as ``(len(METRICS), concepts)``. This is a collective call."""
    from hint_lightning.metrics import BoxAccuracy, MaskIoU, PointingGame  # late: the explorer must start quickly

    sums = torch.zeros(2, len(METRICS), membership.shape[1], device="cpu")
    boxes = BoxAccuracy()
    masks = MaskIoU()
    points = PointingGame()
    labels = to_host([image.labels for image, _ in images])
    own = [membership[slots[slots >= 0]].any(0).nonzero()[:, 0] for slots in labels]
    on_device = []
    for (image, truth), concepts in zip(images, own, strict=True):
        on_device += _mapped(image, truth, concepts, classifier)
    found = to_host(on_device)
    for index, ((_, truth), concepts) in enumerate(zip(images, own, strict=True)):
        margins, maps, true_boxes, true_mask = found[4 * index : 4 * index + 4]
        target = true_mask if true_mask.any() else boxes_to_masks(true_boxes, truth.size)
        for place in (~margins.isnan().any((1, 2))).nonzero()[:, 0].tolist():
            enlarged = resize(margins[None, None, place], truth.size)[0]
            points.update(enlarged, target)
            if truth.boxes is not None:
                boxes.update(boxes_from_maps(maps[None, place], truth.size), true_boxes)
            if truth.mask is not None:
                masks.update(enlarged > 0, true_mask)
            for row, metric in enumerate([boxes, masks, points]):
                sums[:, row, concepts[place]] += torch.stack([metric.total, metric.images])
                metric.reset()
    totals, counts = ranks.sum(sums)
    return totals / counts


def _mapped(image: KeptImage, truth: Annotation, concepts: Tensor, classifier: ConceptClassifier) -> list[Tensor]:
    """Some concepts' margins and spread maps, and the true boxes and mask. What is missing is empty."""
    features = image.features[None]
    columns = from_host(concepts.numpy(), image.features.device)
    margins = classifier.margins(features)
    nothing = margins.new_zeros(1, 0, 4)
    mask = nothing if truth.mask is None else truth.mask[None]
    if truth.boxes is None or not len(concepts):
        return [margins[0, columns], nothing, nothing, mask]
    maps = spread(soft_masks(classifier, margins)[:, columns], classifier.standardised(features))
    return [margins[0, columns], maps[0], truth.boxes[None], mask]
