"""The min-entropy latent model: a classifier that says which regions decided."""

from hint_lightning.min_entropy.batches import collate_regions
from hint_lightning.min_entropy.cache import CachedProposals
from hint_lightning.min_entropy.dataset import RegionDataset
from hint_lightning.min_entropy.head import RegionHead
from hint_lightning.min_entropy.module import MinEntropyClassifier
from hint_lightning.min_entropy.proposals import (
    CombinedProposals,
    ComponentProposals,
    GridProposals,
    SegmentProposals,
    SelectiveSearch,
)
from hint_lightning.min_entropy.result import RegionExample, RegionHistory, RegionResult
from hint_lightning.min_entropy.scores import RegionExplanation, RegionScores
from hint_lightning.min_entropy.voc import VOC_CLASSES

__all__ = [
    "VOC_CLASSES",
    "CachedProposals",
    "CombinedProposals",
    "ComponentProposals",
    "GridProposals",
    "MinEntropyClassifier",
    "RegionDataset",
    "RegionExample",
    "RegionExplanation",
    "RegionHead",
    "RegionHistory",
    "RegionResult",
    "RegionScores",
    "SegmentProposals",
    "SelectiveSearch",
    "collate_regions",
]
