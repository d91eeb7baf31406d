"""torchmetrics metrics for the boxes of `LayerResult.locate` and the maps of `LayerResult.concept_maps`."""

from hint_lightning.core.metrics import BoxAccuracy, MaskIoU, MaskPrecision, MaskRecall, PointingGame

__all__ = ["BoxAccuracy", "MaskIoU", "MaskPrecision", "MaskRecall", "PointingGame"]
