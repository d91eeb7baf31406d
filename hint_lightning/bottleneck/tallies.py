"""What a validation gathers about reconstructions and concepts, batch by batch, and how ranks merge it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from hint_lightning.bottleneck.batches import ConceptBatch
from hint_lightning.bottleneck.grounding import IMAGES_AT_ONCE, Grounding, GroundingOptions
from hint_lightning.bottleneck.model import ConceptBottleneck
from hint_lightning.bottleneck.result import ConceptScore, Evidence
from hint_lightning.bottleneck.specificity import MaskCheck
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.colours import natural_colours, shrink

_THUMBNAIL = 96
_RECONSTRUCTIONS = 8


class _Shortlist:
    """The items with the lowest keys. Keys come from an image's place, so batches and ranks make no difference."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.items: dict[int, tuple[Tensor, ...]] = {}

    def admits(self, keys: Sequence[int]) -> set[int]:
        """Those of some new keys that would get a place."""
        lowest = sorted([*self.items, *keys])[: self.length]
        return set(lowest) - self.items.keys()

    def add(self, key: int, *tensors: Tensor) -> None:
        self.items[key] = tuple(tensor.cpu() for tensor in tensors)
        self.items = self._lowest(self.items)

    def merged(self, ranks: Ranks) -> list[Tensor]:
        """Stack each part of the items over all ranks; nothing if there are no items."""
        items = {}
        for of_one_rank in ranks.gather(self.items):
            items.update(of_one_rank)
        return [torch.stack(part) for part in zip(*self._lowest(items).values(), strict=True)]

    def _lowest(self, items: dict[int, tuple[Tensor, ...]]) -> dict[int, tuple[Tensor, ...]]:
        return {key: items[key] for key in sorted(items)[: self.length]}


class ReconstructionTally:
    """Measures how much of the variance between images their reconstructions explain, and keeps a few."""

    def __init__(self) -> None:
        self._totals = torch.zeros(3, dtype=torch.float64, device="cpu")  # images, squared values, squared errors
        self._pixel_sums = torch.zeros((), dtype=torch.float64, device="cpu")
        self._shown = _Shortlist(_RECONSTRUCTIONS)

    def add(self, keys: list[int], images: Tensor, drawn: Tensor) -> None:
        """Count images and their reconstructions."""
        images = images.cpu().double()
        drawn = drawn.cpu().double().clamp(-1, 1)
        squared_errors = (drawn - images).square().sum()
        self._totals += torch.stack([images.new_tensor(len(keys)), images.square().sum(), squared_errors])
        self._pixel_sums = self._pixel_sums + images.sum(0)
        for key in self._shown.admits(keys):
            row = keys.index(key)
            self._shown.add(key, *_thumbnails(torch.stack([images[row], drawn[row]])))

    def finish(self, ranks: Ranks) -> tuple[int, float, list[Tensor]]:
        """Merge the ranks into the image count, the fidelity, and thumbnails of images and of reconstructions."""
        totals, sums = zip(*ranks.gather((self._totals, self._pixel_sums)), strict=True)
        count, squares, errors = sum(totals[1:], totals[0])
        pixel_sums = sum(sums[1:], sums[0])
        variance = squares - pixel_sums.square().sum() / count
        fidelity = float(1 - errors / variance) if variance > 1e-9 * squares else math.nan
        return int(count), fidelity, self._shown.merged(ranks)


@dataclass(frozen=True)
class ConceptFindings:
    """A `ConceptTally`, merged over ranks."""

    scores: dict[str, ConceptScore]
    label_accuracy: float
    layer_shares: Tensor
    evidence: dict[str, Evidence]


class _ConceptMeasures(NamedTuple):
    """What is kept of some images. The first four are ``(images, concepts)``."""

    logits: Tensor
    labels: Tensor
    overlaps: Tensor
    has_true_mask: Tensor
    is_correct: Tensor  # for the images that have a class label; NaN where the logits are not finite


class ConceptTally:
    """Scores the concepts, and grounds them wherever there is a true mask to meet or an example to show."""

    def __init__(self, concepts: Sequence[str], shown: Sequence[str], examples: int, options: GroundingOptions) -> None:
        self._concepts = concepts
        self._options = options
        self._shown = {name: _Shortlist(examples if name in shown else 0) for name in concepts}
        self._batches: list[_ConceptMeasures] = []
        self._of_the_model: tuple[Tensor, list[MaskCheck]] | None = None  # its layer shares, and its masks' checks

    def add(self, keys: list[int], model: ConceptBottleneck, batch: ConceptBatch, latents: Tensor) -> None:
        """Count a batch, given its latents."""
        logits = model.head(latents)
        classes = model.head.classify(logits.sigmoid())
        correct = torch.where(classes.isfinite().all(1), (classes.argmax(1) == batch.labels).float(), torch.nan)
        if batch.masks is None:
            has_true_mask = torch.zeros_like(logits).bool()
        else:
            has_true_mask = batch.masks.flatten(2).any(2)
        overlaps = torch.full_like(batch.concepts, torch.nan)
        can_ground = bool(model.head.remembered and logits.isfinite().all())
        if self._of_the_model is None:
            checks = [model.check_masks(name, self._options) if can_ground else MaskCheck() for name in self._concepts]
            self._of_the_model = model.layer_shares().cpu(), checks
        if can_ground:
            probabilities = logits.float().sigmoid()
            for column in range(len(self._concepts)):
                overlaps[:, column] = self._ground(keys, model, batch, latents, probabilities[:, column], column)
        measures = _ConceptMeasures(
            logits=logits.float().cpu(),
            labels=batch.concepts.cpu(),
            overlaps=overlaps.cpu(),
            has_true_mask=has_true_mask.cpu(),
            is_correct=correct[batch.labels >= 0].cpu(),
        )
        self._batches.append(measures)

    def finish(self, ranks: Ranks) -> ConceptFindings:
        """Merge the ranks, of which at least one has counted a batch."""
        batches = [batch for of_one_rank in ranks.gather(self._batches) for batch in of_one_rank]
        measures = _ConceptMeasures(*map(torch.cat, zip(*batches, strict=True)))
        layer_shares, checks = next(found for found in ranks.gather(self._of_the_model) if found is not None)
        scores = {name: _score(measures, column, checks[column]) for column, name in enumerate(self._concepts)}
        evidence = {}
        for name, shortlist in self._shown.items():
            if shortlist.length and (parts := shortlist.merged(ranks)):
                images, probabilities, masks, true_masks, strips = parts
                evidence[name] = Evidence(images, probabilities, masks, true_masks, strip=strips[0])
        return ConceptFindings(scores, float(measures.is_correct.mean()), layer_shares, evidence)

    def _ground(
        self,
        keys: list[int],
        model: ConceptBottleneck,
        batch: ConceptBatch,
        latents: Tensor,
        probabilities: Tensor,
        column: int,
    ) -> Tensor:
        """Shortlist examples of one concept, and return each image's IoU, or NaN if it has no true mask."""
        name = self._concepts[column]
        labels = batch.concepts[:, column]
        truth = torch.zeros_like(batch.images[:, 0]).bool() if batch.masks is None else batch.masks[:, column]
        has_true_mask = truth.flatten(1).any(1)
        present = torch.where(labels.isnan(), probabilities, labels) >= 0.5
        wanted = self._shown[name].admits([key for key, has in zip(keys, present.tolist(), strict=True) if has])
        rows = [row for row, has in enumerate(has_true_mask.tolist()) if has or keys[row] in wanted]
        overlaps = torch.full_like(labels, torch.nan)
        for start in range(0, len(rows), IMAGES_AT_ONCE):
            chunk = rows[start : start + IMAGES_AT_ONCE]
            found = model.ground_latents(latents[chunk], name, self._options)
            is_scored = found.differences.flatten(1).isfinite().all(1) & has_true_mask[chunk]
            overlaps[chunk] = torch.where(is_scored, mask_iou(found.masks, truth[chunk]), torch.nan)
            for place, row in enumerate(chunk):
                if keys[row] in wanted:
                    example = _example(batch.images[row], probabilities[row], truth[row], found, place)
                    self._shown[name].add(keys[row], *example)
        return overlaps


def mask_iou(found: Tensor, truth: Tensor) -> Tensor:
    """The intersection over the union of each pair of boolean ``(..., H, W)`` masks; NaN if both are empty."""
    return (found & truth).sum((-2, -1)) / (found | truth).sum((-2, -1))


def _example(image: Tensor, probability: Tensor, truth: Tensor, found: Grounding, place: int) -> tuple[Tensor, ...]:
    """One image's part of an `Evidence`, in the order of its fields. ``place`` is the image's row in ``found``."""
    masks = shrink(torch.stack([found.masks[place], truth])[:, None].float(), _THUMBNAIL)[:, 0]
    mask, true_mask = (masks * 255).round().byte()
    strip = torch.cat([found.reconstructions[place, None], found.counterfactuals[place]])
    return _thumbnails(image[None])[0], probability, mask, true_mask, _thumbnails(strip)


def _thumbnails(images: Tensor) -> Tensor:
    limits = images.new_tensor([[-1.0], [1.0]]).float()
    return natural_colours(shrink(images, _THUMBNAIL), limits)


def _score(measures: _ConceptMeasures, column: int, check: MaskCheck) -> ConceptScore:
    is_known = ~measures.labels[:, column].isnan()
    logits = measures.logits[is_known, column]
    present = measures.labels[is_known, column] >= 0.5
    positives = int(present.sum())
    negatives = int((~present).sum())
    auc = math.nan
    if positives and negatives and logits.isfinite().all():
        auc = float(roc_auc_score(present.numpy(), logits.numpy()))
    overlaps = measures.overlaps[measures.has_true_mask[:, column], column]
    iou = float(overlaps.double().mean())
    return ConceptScore(
        auc=auc, iou=iou, positives=positives, negatives=negatives, true_masks=len(overlaps), check=check
    )
