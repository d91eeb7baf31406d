"""What one look at a bottleneck found."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Self

import torch
from torch import Tensor

from hint_lightning.bottleneck.specificity import MaskCheck
from hint_lightning.core.errors import unknown_name
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record


@dataclass(frozen=True, eq=False)
class Evidence:
    """Thumbnails of a few images that have one concept. Pictures are bytes, ``(..., 3, h, w)``.

    Attributes:
        images: ``(examples, 3, h, w)``.
        probabilities: The concept's predicted probability in each.
        masks: The share of each thumbnail pixel that lies in the grounded mask, ``(examples, h, w)`` from 0 to 255.
        true_masks: The same for the true masks; empty where unknown.
        strip: The first image's reconstruction, then its counterfactuals, ``(1 + magnitudes, 3, h, w)``.
    """

    images: Tensor
    probabilities: Tensor
    masks: Tensor
    true_masks: Tensor
    strip: Tensor


@dataclass(frozen=True)
class ConceptScore:
    """How well one concept is predicted and grounded. A value is NaN where the data cannot define it.

    Attributes:
        auc: The ROC area; it needs images with and without the concept.
        iou: The grounded masks' mean IoU with the true ones; NaN if the masks are withheld.
        positives: How many images were labelled as having the concept.
        negatives: How many were labelled as lacking it.
        true_masks: How many had a true mask.
        check: Whether its masks hold the concept. If that fails, it is *not grounded*, and they are withheld.
    """

    auc: float
    iou: float
    positives: int
    negatives: int
    true_masks: int
    check: MaskCheck = field(default_factory=MaskCheck)


@dataclass(frozen=True, eq=False, repr=False)
class BottleneckResult:
    """Scores and thumbnails from one validation. During encoder training there are no concepts.

    Attributes:
        scores: Each concept's scores, by name.
        label_accuracy: Over the images that have a class label.
        fidelity: The share of the variance between images that their reconstructions explain.
        trusted: False if the reconstructions are too poor for masks, so that all are withheld.
        image_count: How many images were looked at.
        magnitudes: The steps of the counterfactuals.
        layer_shares: ``(concepts, styles)``.
        images: A few thumbnails, as bytes.
        reconstructions: Theirs.
        evidence: The thumbnails of the concepts that are drawn, by name.
    """

    scores: dict[str, ConceptScore]
    label_accuracy: float
    fidelity: float
    trusted: bool
    image_count: int
    magnitudes: list[float]
    layer_shares: Tensor
    images: Tensor
    reconstructions: Tensor
    evidence: dict[str, Evidence]

    @property
    def concepts(self) -> list[str]:
        """The concepts' names, in column order."""
        return list(self.scores)

    @property
    def concept_auc(self) -> float:
        """The mean ROC area of the concepts that have one."""
        return _defined_mean([score.auc for score in self.scores.values()])

    @property
    def grounding_iou(self) -> float:
        """The mean IoU of the concepts that are grounded and have true masks."""
        return _defined_mean([score.iou for score in self.scores.values()])

    @property
    def not_grounded(self) -> list[str]:
        """The concepts whose masks fail their check."""
        return [name for name, score in self.scores.items() if score.check.fails]

    def with_masks_withheld(self) -> Self:
        """A copy without the masks that cannot be relied on, and without their IoU."""
        scores = dict(self.scores)
        evidence = dict(self.evidence)
        for name in self.not_grounded if self.trusted else self.concepts:
            scores[name] = replace(scores[name], iou=math.nan)
            if name in evidence:
                evidence[name] = replace(evidence[name], masks=torch.zeros_like(evidence[name].masks))
        return replace(self, scores=scores, evidence=evidence)

    def score(self, concept: str) -> ConceptScore:
        """One concept's scores."""
        if concept not in self.scores:
            raise unknown_name("concept", concept, self.concepts)
        return self.scores[concept]

    def without_images(self) -> Self:
        """A copy without anything that holds input pixels."""
        return replace(self, images=self.images[:0], reconstructions=self.reconstructions[:0], evidence={})

    def to_record(self) -> Record:
        """Take the result apart for storing."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        meta = {name: value for name, value in vars(self).items() if name not in tensors}
        meta["scores"] = {name: asdict(score) for name, score in self.scores.items()}
        meta["evidence"] = list(self.evidence)
        for place, evidence in enumerate(self.evidence.values()):
            tensors.update({f"{place}.{name}": value for name, value in vars(evidence).items()})
        return Record(meta, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Put a stored result together again."""
        values = dict(record.meta)
        values |= {name: tensor for name, tensor in record.tensors.items() if "." not in name}
        values["scores"] = {
            name: ConceptScore(**score | {"check": MaskCheck(**score.get("check", {}))})
            for name, score in record.meta["scores"].items()
        }
        values["evidence"] = {}
        for place, concept in enumerate(record.meta["evidence"]):
            parts = {part.name: record.tensors[f"{place}.{part.name}"] for part in fields(Evidence)}
            values["evidence"][concept] = Evidence(**parts)
        return cls(**values)

    def __repr__(self) -> str:
        return (
            f"BottleneckResult(concept_auc={self.concept_auc:.3f}, grounding_iou={self.grounding_iou:.3f}, "
            f"label_accuracy={self.label_accuracy:.3f}, fidelity={self.fidelity:.3f})"
        )


class BottleneckHistory(BaseHistory[BottleneckResult]):
    """The snapshots of a `ConceptGroundingCallback`; ``BottleneckHistory.load(log_dir)`` reads them from disk."""

    method = "bottleneck"
    result_type = BottleneckResult


def _defined_mean(values: list[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    if not defined:
        return math.nan
    return sum(defined) / len(defined)
