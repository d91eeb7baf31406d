"""Score concepts' maps and boxes against the user's annotations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.annotations import Flaws
from hint_lightning.data.batches import Batch
from hint_lightning.data.boxes import boxes_to_masks
from hint_lightning.data.colours import shrink
from hint_lightning.hint.measures.boxes import Scene, boxes_from_maps, object_maps
from hint_lightning.hint.measures.fit import ConceptClassifier
from hint_lightning.hint.pictures.gallery import KeptImage
from hint_lightning.model.layout.axes import input_size, is_picture

METRICS = ("box_accuracy", "mask_iou", "pointing_game")
SIDE = 112


@dataclass(frozen=True)
class Annotation:
    """One image's true ``(objects, 4)`` boxes and ``(H, W)`` mask, either of which may be missing, at ``size``.

    Its boxes are scored only once it has been given the image's ``scene``.
    """

    size: tuple[int, int]
    boxes: Tensor | None
    mask: Tensor | None
    scene: Scene | None = None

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

    def without(self, flaws: Flaws) -> "Annotation":
        """Drop the parts that came in an unclear form."""
        return replace(self, boxes=None if flaws.boxes else self.boxes, mask=None if flaws.masks else self.mask)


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
    for index, ((image, truth), concepts) in enumerate(zip(images, own, strict=True)):
        margins, maps, pictures, true_boxes, true_mask = found[5 * index : 5 * index + 5]
        target = true_mask if true_mask.any() else boxes_to_masks(true_boxes, truth.size)
        for place in (~margins.isnan().any((1, 2))).nonzero()[:, 0].tolist():
            enlarged = image.geometry.draw(margins[None, place], truth.size, outside=-math.inf)
            points.update(enlarged, target)
            if truth.boxes is not None:
                boxes.update(boxes_from_maps(maps[None, place], image.geometry, truth.size, pictures), true_boxes)
            if truth.mask is not None:
                masks.update(enlarged > 0, true_mask)
            for row, metric in enumerate([boxes, masks, points]):
                sums[:, row, concepts[place]] += torch.stack([metric.total, metric.images])
                metric.reset()
    totals, counts = ranks.sum(sums)
    return totals / counts


def _mapped(image: KeptImage, truth: Annotation, concepts: Tensor, classifier: ConceptClassifier) -> list[Tensor]:
    """Some concepts' margins and object maps, the picture, and the true boxes and mask. What is missing is empty."""
    features = image.features[None]
    columns = from_host(concepts.numpy(), image.features.device)
    margins = classifier.margins(features)[:, columns]
    nothing = margins.new_zeros(1, 0, 4)
    mask = nothing if truth.mask is None else truth.mask[None]
    if truth.boxes is None or truth.scene is None or not len(concepts):
        return [margins[0], nothing, nothing, nothing, mask]
    own = replace(classifier, cutoffs=classifier.cutoffs[columns], priors=classifier.priors[columns])
    maps = object_maps(own, margins, features, image.geometry, truth.scene)
    return [margins[0], maps[0], truth.scene.pictures, truth.boxes[None], mask]
