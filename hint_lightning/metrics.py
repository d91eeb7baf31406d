"""torchmetrics metrics for the boxes of `LayerResult.locate` and the maps of `LayerResult.concept_maps`."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from hint_lightning.data.boxes import area, best_box_iou

__all__ = ["BoxAccuracy", "MaskIoU", "MaskPrecision", "MaskRecall", "PointingGame"]


class _MeanOverImages(Metric):
    """Averages one value per image, leaving out images with no annotation. NaN if there is none."""

    higher_is_better = True
    full_state_update = False
    total: Tensor
    images: Tensor

    def __init__(self, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        # A MetricCollection merges for good the metrics whose states are equal after one batch. NaN equals nothing.
        self.add_state("apart", torch.tensor(torch.nan), dist_reduce_fx="sum")
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("images", torch.tensor(0), dist_reduce_fx="sum")

    def _add(self, values: Tensor, annotated: Tensor) -> None:
        self.total = self.total + (values * annotated).sum()
        self.images = self.images + annotated.sum()

    def compute(self) -> Tensor:
        """The mean so far."""
        return self.total / self.images


class BoxAccuracy(_MeanOverImages):
    """The share of images whose box has an IoU above ``threshold`` with a true box. An empty box is a miss.

    Call it with ``(images, 4)`` boxes, as `LayerResult.locate` gives them, and the true ones. A box is left, top, right
    and bottom. Images without a true box are left out.

    Example:
        >>> import torch
        >>> from hint_lightning.metrics import BoxAccuracy
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 10]])
        >>> truth = torch.tensor([[0.0, 0, 10, 12], [8, 8, 20, 20]])  # a hit and a miss
        >>> BoxAccuracy()(boxes, truth)
        tensor(0.5000)
    """

    def __init__(self, threshold: float = 0.5, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.threshold = threshold

    def update(self, boxes: Tensor, truth: Tensor) -> None:
        """Add ``(images, 4)`` boxes, with ``(images, 4)`` or zero-padded ``(images, objects, 4)`` true ones."""
        truth = truth[:, None] if truth.ndim == 2 else truth
        if truth.shape[1]:
            self._add(best_box_iou(boxes, truth) > self.threshold, (area(truth) > 0).any(1))


class _MaskOverlap(_MeanOverImages):
    def __init__(self, threshold: float = 0.5, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.threshold = threshold

    def update(self, maps: Tensor, truth: Tensor) -> None:
        """Add ``(images, H, W)`` maps, which count from ``threshold``, and true masks of the same shape."""
        found, true = (maps >= self.threshold).flatten(1), truth.bool().flatten(1)
        self._add((found & true).sum(1) / self._whole(found, true).sum(1).clamp_min(1), true.any(1))

    def _whole(self, found: Tensor, true: Tensor) -> Tensor:
        raise NotImplementedError


class MaskIoU(_MaskOverlap):
    """The intersection of the found and the true mask over their union, averaged over images.

    Call it with ``(images, H, W)`` maps, as `LayerResult.concept_maps` gives them, and true masks of the same shape.
    The found mask is where a map is at least ``threshold``. Images with an empty true mask are left out.

    Example:
        >>> import torch
        >>> from hint_lightning.metrics import MaskIoU
        >>> maps, truth = torch.tensor([[[0.9, 0.8, 0.1, 0.1, 0.1]]]), torch.tensor([[[0, 1, 1, 1, 1]]])
        >>> MaskIoU()(maps, truth)  # 1 pixel is in both masks, and 5 are in either
        tensor(0.2000)
    """

    def _whole(self, found: Tensor, true: Tensor) -> Tensor:
        return found | true


class MaskPrecision(_MaskOverlap):
    """The share of the found mask that lies on the true one, averaged over images.

    Call it with ``(images, H, W)`` maps, as `LayerResult.concept_maps` gives them, and true masks of the same shape.
    The found mask is where a map is at least ``threshold``. Images with an empty true mask are left out.

    Example:
        >>> import torch
        >>> from hint_lightning.metrics import MaskPrecision
        >>> maps, truth = torch.tensor([[[0.9, 0.8, 0.1, 0.1, 0.1]]]), torch.tensor([[[0, 1, 1, 1, 1]]])
        >>> MaskPrecision()(maps, truth)  # 1 of the 2 found pixels is true
        tensor(0.5000)
    """

    def _whole(self, found: Tensor, true: Tensor) -> Tensor:
        return found


class MaskRecall(_MaskOverlap):
    """The share of the true mask that was found, averaged over images.

    Call it with ``(images, H, W)`` maps, as `LayerResult.concept_maps` gives them, and true masks of the same shape.
    The found mask is where a map is at least ``threshold``. Images with an empty true mask are left out.

    Example:
        >>> import torch
        >>> from hint_lightning.metrics import MaskRecall
        >>> maps, truth = torch.tensor([[[0.9, 0.8, 0.1, 0.1, 0.1]]]), torch.tensor([[[0, 1, 1, 1, 1]]])
        >>> MaskRecall()(maps, truth)  # 1 of the 4 true pixels is found
        tensor(0.2500)
    """

    def _whole(self, found: Tensor, true: Tensor) -> Tensor:
        return true


class PointingGame(_MeanOverImages):
    """The share of images whose map has its highest value on the true mask.

    Call it with ``(images, H, W)`` maps, as `LayerResult.concept_maps` gives them, and true masks of the same shape.
    If several pixels tie, the image counts by the share of them on the mask. Images with an empty one are left out.

    Example:
        >>> import torch
        >>> from hint_lightning.metrics import PointingGame
        >>> maps = torch.tensor([[[0.9, 0.2]], [[0.3, 0.7]]])
        >>> truth = torch.tensor([[[1, 0]], [[1, 0]]])  # a hit and a miss
        >>> PointingGame()(maps, truth)
        tensor(0.5000)
    """

    def update(self, maps: Tensor, truth: Tensor) -> None:
        """Add ``(images, H, W)`` maps and true masks of the same shape."""
        values, true = maps.float().flatten(1), truth.bool().flatten(1)
        peaks = values == values.amax(1, keepdim=True)
        self._add((peaks & true).sum(1) / peaks.sum(1).clamp_min(1), true.any(1))
