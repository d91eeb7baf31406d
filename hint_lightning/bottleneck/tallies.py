"""What a validation run gathers about reconstructions and concepts, batch by batch, and how ranks merge it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from hint_lightning.bottleneck.batches import ConceptBatch
from hint_lightning.bottleneck.grounding import Grounding, GroundingOptions
from hint_lightning.bottleneck.model import ConceptBottleneck
from hint_lightning.bottleneck.result import ConceptScore, Evidence
from hint_lightning.core.colours import natural_colours, shrink
from hint_lightning.core.ranks import Ranks

_THUMBNAIL = 96
_RECONSTRUCTIONS = 8
_GROUNDED_AT_ONCE = 8  # each image holds all its counterfactuals in memory


class _Shortlist:
    """The items with the lowest keys. Keys come from an image's place, so batches and ranks make no difference."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.items: dict[int, tuple[Tensor, ...]] = {}

    def admits(self, keys: Sequence[int]) -> set[int]:
        return set(sorted([*self.items, *keys])[: self.length]) - self.items.keys()

    def add(self, key: int, *tensors: Tensor) -> None:
        self.items = dict(sorted({**self.items, key: tuple(t.cpu() for t in tensors)}.items())[: self.length])

    def merged(self, ranks: Ranks) -> list[Tensor]:
        """Stack each part of the items over all ranks; nothing if there are no items."""
        items = {key: item for share in ranks.gather(self.items) for key, item in share.items()}
        return [torch.stack(part) for part in zip(*(items[key] for key in sorted(items)[: self.length]), strict=True)]


class ReconstructionTally:
    """Measures how much of the variance between images their reconstructions explain, and keeps a few."""

    def __init__(self) -> None:
        self._totals = torch.zeros(3, dtype=torch.float64, device="cpu")  # images, squared values, squared errors
        self._pixel_sums = torch.zeros((), dtype=torch.float64, device="cpu")
        self._shown = _Shortlist(_RECONSTRUCTIONS)

    def add(self, keys: list[int], images: Tensor, drawn: Tensor) -> None:
        """Count images and their reconstructions."""
        images, drawn = images.cpu().double(), drawn.cpu().double().clamp(-1, 1)
        self._totals += torch.stack(
            [images.new_tensor(len(keys)), images.square().sum(), (drawn - images).square().sum()]
        )
        self._pixel_sums = self._pixel_sums + images.sum(0)
        for key in self._shown.admits(keys):
            row = keys.index(key)
            self._shown.add(key, *_thumbnails(torch.stack([images[row], drawn[row]])))

    def finish(self, ranks: Ranks) -> tuple[int, float, list[Tensor]]:
        """Merge the ranks into the image count, the fidelity, and thumbnails of images and of reconstructions."""
        shares = ranks.gather((self._totals, self._pixel_sums))
        (count, squares, errors), pixel_sums = (sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True))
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


class ConceptTally:
    """Scores the concepts, and grounds them wherever there is a true mask to meet or an example to show."""

    def __init__(self, concepts: Sequence[str], shown: Sequence[str], examples: int, options: GroundingOptions) -> None:
        self._concepts, self._options = concepts, options
        self._shown = {name: _Shortlist(examples if name in shown else 0) for name in concepts}
        self._rows: list[tuple[Tensor, ...]] = []
        self._shares: Tensor | None = None

    def add(self, keys: list[int], model: ConceptBottleneck, batch: ConceptBatch, latents: Tensor) -> None:
        """Count a batch, given its latents."""
        logits = model.head(latents)
        classes = model.head.classify(logits.sigmoid())
        correct = torch.where(classes.isfinite().all(1), (classes.argmax(1) == batch.labels).float(), torch.nan)
        annotated = torch.zeros_like(logits).bool() if batch.masks is None else batch.masks.flatten(2).any(2)
        overlaps = torch.full_like(batch.concepts, torch.nan)
        if self._shares is None:
            self._shares = model.layer_shares().cpu()
        if model.head.remembered and logits.isfinite().all():
            for column in range(len(self._concepts)):
                overlaps[:, column] = self._ground(keys, model, batch, latents, logits.float().sigmoid(), column)
        row = logits.float(), batch.concepts, overlaps, annotated, correct[batch.labels >= 0]
        self._rows.append(tuple(part.cpu() for part in row))

    def finish(self, ranks: Ranks) -> ConceptFindings:
        """Merge the ranks, of which at least one has counted a batch."""
        rows = [row for share in ranks.gather(self._rows) for row in share]
        *columns, correct = (torch.cat(part) for part in zip(*rows, strict=True))
        scores = {name: _score(*(part[:, k] for part in columns)) for k, name in enumerate(self._concepts)}
        shares = next(share for share in ranks.gather(self._shares) if share is not None)
        shown = {name: shortlist.merged(ranks) for name, shortlist in self._shown.items() if shortlist.length}
        evidence = {name: Evidence(*[*parts[:4], parts[4][0]]) for name, parts in shown.items() if parts}
        return ConceptFindings(scores, float(correct.mean()), shares, evidence)

    def _ground(
        self, keys: list[int], model: ConceptBottleneck, batch: ConceptBatch, latents: Tensor, chances: Tensor, k: int
    ) -> Tensor:
        """Shortlist examples of concept ``k``, and return each image's IoU, or NaN if it has no true mask."""
        name, labels = self._concepts[k], batch.concepts[:, k]
        truth = torch.zeros_like(batch.images[:, 0]).bool() if batch.masks is None else batch.masks[:, k]
        annotated = truth.flatten(1).any(1)
        present = torch.where(labels.isnan(), chances[:, k], labels) >= 0.5
        wanted = self._shown[name].admits([key for key, has in zip(keys, present.tolist(), strict=True) if has])
        rows = [row for row, has in enumerate(annotated.tolist()) if has or keys[row] in wanted]
        overlaps = torch.full_like(labels, torch.nan)
        for start in range(0, len(rows), _GROUNDED_AT_ONCE):
            chunk = rows[start : start + _GROUNDED_AT_ONCE]
            found = model.ground_latents(latents[chunk], name, self._options)
            finite = found.differences.flatten(1).isfinite().all(1)
            overlaps[chunk] = torch.where(finite & annotated[chunk], mask_iou(found.masks, truth[chunk]), torch.nan)
            for place, row in enumerate(chunk):
                if keys[row] in wanted:
                    self._shown[name].add(
                        keys[row], *_example(batch.images[row], chances[row, k], truth[row], found, place)
                    )
        return overlaps


def mask_iou(found: Tensor, truth: Tensor) -> Tensor:
    """The intersection over the union of each pair of boolean ``(..., H, W)`` masks; NaN if both are empty."""
    return (found & truth).sum((-2, -1)) / (found | truth).sum((-2, -1))


def _example(image: Tensor, chance: Tensor, truth: Tensor, found: Grounding, place: int) -> tuple[Tensor, ...]:
    masks = shrink(torch.stack([found.masks[place], truth])[:, None].float(), _THUMBNAIL)[:, 0]
    strip = torch.cat([found.reconstructions[place, None], found.counterfactuals[place]])
    return _thumbnails(image[None])[0], chance, *(masks * 255).round().byte(), _thumbnails(strip)


def _thumbnails(images: Tensor) -> Tensor:
    limits = images.new_tensor([[-1.0], [1.0]]).float()
    return natural_colours(shrink(images, _THUMBNAIL), limits)


def _score(logits: Tensor, labels: Tensor, overlaps: Tensor, annotated: Tensor) -> ConceptScore:
    known = ~labels.isnan()
    logits, present = logits[known], labels[known] >= 0.5
    positives, negatives = int(present.sum()), int((~present).sum())
    defined = positives and negatives and logits.isfinite().all()
    auc = float(roc_auc_score(present.numpy(), logits.numpy())) if defined else math.nan
    return ConceptScore(auc, float(overlaps[annotated].double().mean()), positives, negatives, int(annotated.sum()))
