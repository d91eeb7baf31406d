"""What is kept of each image during a validation: a few numbers, and a thumbnail if it is to be drawn."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.batches import check_label_range
from hint_lightning.data.colours import channel_range, shrink
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.min_entropy.batches import UNKNOWN, Objects, RegionBatch
from hint_lightning.min_entropy.boxes import has_area, overlaps
from hint_lightning.min_entropy.scores import RegionExplanation, RegionScores

THUMBNAIL = 160


@dataclass(frozen=True)
class Finding:
    """One image, on the CPU.

    Attributes:
        place: Its place in the data set.
        key: A hash of its place and its pixels, so that another data set's images are never taken for it.
        labels: Boolean ``(classes,)``.
        multilabel: Whether its labels came multi-hot.
        logits: ``(classes,)``.
        measures: A value for each of its true classes, by name; NaN where undefined.
        chosen: The region that contributes most to each true class, ``(true classes, 4)``.
        scale: Its width and height, twice; boxes are in pixels.
        truth: Its true ``boxes``, ``labels`` and ``difficult``.
        outside: How many true boxes lay wholly off it.
        detections: Likewise ``boxes``, ``scores`` and ``labels``; None if the batch had no true boxes.
        colours: The range of each of its channels.
        drawn: If it is to be drawn, a small copy and the explanation of its most probable class.
    """

    place: int
    key: int
    labels: Tensor
    multilabel: bool
    logits: Tensor
    measures: dict[str, Tensor]
    chosen: Tensor
    scale: Tensor
    truth: dict[str, Tensor]
    outside: int
    detections: dict[str, Tensor] | None
    colours: Tensor
    drawn: tuple[Tensor, RegionExplanation] | None


@dataclass(frozen=True)
class Measured:
    """Some images of a batch, measured without waiting for the device. Every tensor has a row for each.

    Attributes:
        places: Their places in the data set.
        scores: What the model made of them.
        labels: As in `RegionBatch`, and so are the next three.
        objects: Their true objects.
        has_boxes: Whether the batch had true boxes.
        measures: ``(images, classes)`` each, by name.
        size: The images' height and width.
        some_pixels: Enough to know each image by.
        colours: The range of each one's channels.
        thumbnails: By row, for those that are to be drawn.
    """

    places: Indices
    scores: RegionScores
    labels: Tensor
    labelled: Tensor
    largest_labels: Tensor
    multilabel: bool
    objects: Objects
    has_boxes: bool
    measures: dict[str, Tensor]
    size: tuple[int, int]
    some_pixels: Tensor
    colours: Tensor
    thumbnails: dict[int, Tensor]

    @classmethod
    def of(
        cls, batch: RegionBatch, scores: RegionScores, rows: Indices, places: Indices, drawn: Indices, *, share: float
    ) -> "Measured":
        """Measure some rows of a batch.

        Args:
            batch: The whole batch.
            scores: The model's, for those rows.
            rows: Which of the batch's images to measure.
            places: The place in the data set of every image in the batch.
            drawn: The rows that are to be drawn.
            share: The share of a score for which to count the regions needed.
        """
        index = from_host(rows, batch.images.device)
        images = batch.images[index]
        objects = batch.objects()[index]
        size = (images.shape[-2], images.shape[-1])
        return cls(
            places=places[rows],
            scores=scores,
            labels=batch.labels[index],
            labelled=batch.labelled[index],
            largest_labels=batch.largest_labels[index],
            multilabel=batch.multilabel,
            objects=objects,
            has_boxes=batch.annotations["boxes"] is not None,
            measures=_measures(scores, objects, size, share),
            size=size,
            some_pixels=images[:, :, ::4, ::4].float().contiguous(),
            colours=torch.stack([channel_range(image[None, :3]) for image in images]),
            thumbnails={i: shrink(images[i, None, :3], THUMBNAIL) for i, row in enumerate(rows) if row in drawn},
        )

    def findings(self) -> list[Finding]:
        """Check the labels and boxes, and describe each image that has a label. The tensors must be on the CPU."""
        classes = self.labels.shape[1]
        check_label_range(int(self.largest_labels.max()), classes)
        self.objects.check(classes)
        chosen = self.scores.chosen()
        detections = self.scores.detections() if self.has_boxes else None
        outside = self.objects.outside.sum(1).tolist()
        height, width = self.size
        return [
            Finding(
                place=int(self.places[i]),
                key=_key(self.some_pixels[i], self.places[i]),
                labels=self.labels[i].clone(),
                multilabel=self.multilabel,
                logits=self.scores.logits[i].float().clone(),
                measures={name: values[i, self.labels[i]].float() for name, values in self.measures.items()},
                chosen=chosen[i, self.labels[i]],
                scale=torch.tensor([width, height] * 2, device="cpu"),
                truth=_truth(self.objects, i),
                outside=outside[i],
                detections=None if detections is None else detections[i],
                colours=self.colours[i].clone(),
                drawn=(self.thumbnails[i].clone(), self.scores.explanation(i)) if i in self.thumbnails else None,
            )
            for i in self.labelled.nonzero()[:, 0].tolist()
        ]


def _key(some_pixels: Tensor, place: int) -> int:
    return int(scramble(place, zlib.crc32(some_pixels.numpy().tobytes()))[0])


def _truth(objects: Objects, image: int) -> dict[str, Tensor]:
    named = {"boxes": objects.boxes, "labels": objects.labels, "difficult": objects.difficult}
    return {name: values[image, has_area(objects.boxes[image])] for name, values in named.items()}


def _measures(scores: RegionScores, objects: Objects, size: Sequence[int], share: float) -> dict[str, Tensor]:
    """Measure every class of every image, ``(images, classes)`` each."""
    return {
        "global_entropy": scores.global_entropy(),
        "local_entropy": scores.local_entropy(),
        "regions_needed": _regions_needed(scores, share),
        **_corloc(scores, objects, size),
    }


def _regions_needed(scores: RegionScores, share: float) -> Tensor:
    """How many of the best regions it takes to reach a share of each class's score."""
    regions = scores.log_contributions.isfinite().sum(1)
    if share == 1:
        return regions
    ranked = scores.log_contributions.softmax(1).sort(1, descending=True).values
    too_few = (ranked.cumsum(1) < share).sum(1)
    return (too_few + 1).minimum(regions)


def _corloc(scores: RegionScores, objects: Objects, size: Sequence[int]) -> dict[str, Tensor]:
    """Whether each class's chosen box fits one of its objects, and the same for some baselines; NaN without any."""
    classes = torch.arange(scores.logits.shape[1], device=scores.logits.device)
    labels = objects.labels[..., None]
    belongs = ((labels == classes) | (labels == UNKNOWN)) & has_area(objects.boxes)[..., None]
    plain = (belongs & ~objects.difficult[..., None]).float()
    difficult = (belongs & objects.difficult[..., None]).float()

    def hits_of(boxes: Tensor) -> Tensor:
        """1 or 0 for each box and class; NaN for a box that finds only a difficult object."""
        close = (overlaps(boxes, objects.boxes) > 0.5).float()
        misses = torch.where(close @ difficult > 0, torch.nan, 0.0)
        return torch.where(close @ plain > 0, 1.0, misses)

    hits = hits_of(scores.boxes)
    whole_image = from_host(np.array([0, 0, size[1], size[0]], np.float32), belongs.device).expand(len(belongs), 1, 4)
    localized = hits.gather(1, scores.localized().argmax(1, keepdim=True))[:, 0]
    if not len(scores.localization):
        localized = torch.full_like(localized, torch.nan)
    counted_proposals = (has_area(scores.boxes)[..., None] & ~hits.isnan()).sum(1)
    corloc = {
        "corloc": hits.gather(1, scores.log_contributions.argmax(1, keepdim=True))[:, 0],
        "corloc_localization_branch": localized,
        "corloc_whole_image": hits_of(whole_image)[:, 0],
        "corloc_random_proposal": hits.nansum(1) / counted_proposals,
        "corloc_best_proposal": hits.nan_to_num(0).amax(1),
    }
    return {name: values.where(plain.any(1), torch.nan) for name, values in corloc.items()}
