"""What is kept of each image during a validation: a few numbers, and a thumbnail if it is to be drawn."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.data.colours import channel_range, shrink
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.min_entropy.batches import UNKNOWN, Objects, RegionBatch
from hint_lightning.min_entropy.boxes import has_area, overlaps
from hint_lightning.min_entropy.module import MinEntropyClassifier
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


def examine(
    module: MinEntropyClassifier, batch: RegionBatch, rows: Indices, places: Indices, drawn: Indices, *, share: float
) -> list[Finding]:
    """Run the model on some rows of a batch.

    Args:
        module: The model.
        batch: From ``module.read``.
        rows: Which of the batch's images to examine.
        places: The place in the data set of every image in the batch.
        drawn: The rows that are to be drawn.
        share: The share of a score for which to count the regions needed.
    """
    index = torch.from_numpy(rows)
    images = batch.images[index]
    labels = batch.labels[index].cpu()
    objects = batch.objects()[index]
    proposals = None
    if batch.proposals is not None:
        proposals = [batch.proposals[row] for row in rows.tolist()]
    scores = module.observe(images, proposals)
    scale = torch.tensor([images.shape[-1], images.shape[-2]] * 2, device="cpu")
    measures = _on_cpu(_measures(scores, objects, images.shape[-2:], share))
    logits = scores.logits.float().cpu()
    chosen = scores.chosen().cpu()
    detections = scores.detections() if batch.annotations["boxes"] is not None else None
    return [
        Finding(
            place=int(places[row]),
            key=_key(images[i], places[row]),
            labels=labels[i].clone(),
            multilabel=batch.multilabel,
            logits=logits[i].clone(),
            measures={name: values[i, labels[i]].float() for name, values in measures.items()},
            chosen=chosen[i, labels[i]],
            scale=scale,
            truth=_truth(objects, i),
            outside=int(objects.outside[i].sum()),
            detections=None if detections is None else _on_cpu(detections[i]),
            colours=channel_range(images[i, None, :3]).cpu(),
            drawn=(_thumbnail(images[i]), scores.explanation(i)) if row in drawn else None,
        )
        for i, row in enumerate(rows.tolist())
    ]


def _key(image: Tensor, place: int) -> int:
    some_pixels = image[:, ::4, ::4].float().cpu().numpy()
    return int(scramble(place, zlib.crc32(some_pixels.tobytes()))[0])


def _thumbnail(image: Tensor) -> Tensor:
    return shrink(image[None, :3], THUMBNAIL).to("cpu", copy=True)


def _truth(objects: Objects, image: int) -> dict[str, Tensor]:
    named = {"boxes": objects.boxes, "labels": objects.labels, "difficult": objects.difficult}
    return _on_cpu({name: values[image, has_area(objects.boxes[image])] for name, values in named.items()})


def _on_cpu(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in tensors.items()}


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
    whole_image = scores.boxes.new_tensor([0, 0, size[1], size[0]]).expand(len(belongs), 1, 4)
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
