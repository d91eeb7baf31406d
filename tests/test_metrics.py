"""Metrics of maps and boxes give the same values in a collection as alone."""

import pytest
import torch
from torchmetrics import MetricCollection

from hint_lightning.metrics import BoxAccuracy, MaskIoU, MaskPrecision, MaskRecall, PointingGame


def mask_case():
    maps, truth = torch.rand(2, 3, 20, 6, 6)
    metrics = [MaskIoU(), MaskIoU(0.8), MaskPrecision(), MaskRecall(), PointingGame()]
    return metrics, [(maps[0], truth[0] > 1), *zip(maps[1:], truth[1:] > 0.6, strict=True)]


def box_case():
    boxes, truth = (4 * torch.rand(2, 3, 50, 2, 2) + torch.tensor([[0], [4]])).flatten(3)
    return [BoxAccuracy(0.1), BoxAccuracy(0.4)], [(truth[0], truth[0]), *zip(boxes[1:], truth[1:], strict=True)]


@pytest.mark.parametrize("case", [mask_case, box_case])
@pytest.mark.parametrize("step", [MetricCollection.update, MetricCollection.forward])
def test_metrics_that_agree_on_the_first_batch_stay_apart(case, step):
    torch.manual_seed(0)
    alone, (first, *batches) = case()
    collection = MetricCollection({str(place): metric.clone() for place, metric in enumerate(alone)})
    collection.update(*first)
    collection.reset()
    for batch in batches:
        step(collection, *batch)
        for metric in alone:
            metric.update(*batch)
    expected = [float(metric.total / metric.images) for metric in alone]
    assert len(set(expected)) == len(alone)
    assert [float(value) for value in collection.compute().values()] == pytest.approx(expected)
