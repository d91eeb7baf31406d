import pytest
import torch
from sklearn.metrics import jaccard_score, precision_score, recall_score
from torchvision.ops import box_iou

from hint_lightning import metrics
from hint_lightning.data.boxes import boxes_to_masks, largest_component_boxes


def test_box_accuracy_equals_torchvisions_overlaps():
    corners = torch.rand(200, 3, 2, 2, generator=torch.Generator().manual_seed(0)).mul(4).floor()
    boxes = (corners + torch.tensor([[0], [4]])).flatten(2)
    metric = metrics.BoxAccuracy()
    for part in boxes.split(64):
        metric.update(part[:, 0], part[:, 1:])
    assert metric.compute() == pytest.approx(sum(float(box_iou(b[:1], b[1:]).max() > 0.5) for b in boxes) / 200)


def test_an_empty_box_misses_and_an_image_without_truth_is_left_out():
    box, empty = [0, 0, 4, 4], [0, 0, 0, 0]
    assert metrics.BoxAccuracy()(torch.tensor([box, empty, box]), torch.tensor([box, box, empty])) == 0.5


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [(metrics.MaskIoU, jaccard_score), (metrics.MaskPrecision, precision_score), (metrics.MaskRecall, recall_score)],
)
def test_mask_metrics_equal_scikit_learns(metric, oracle):
    maps, truth = torch.rand(2, 20, 6, 6, generator=torch.Generator().manual_seed(0))
    expected = oracle(truth.flatten(1) > 0.6, maps.flatten(1) >= 0.5, average="samples")
    assert metric()(maps, truth > 0.6) == pytest.approx(expected)


def test_the_pointing_game_shares_ties():
    maps, truth = torch.tensor([[[0, 1.0]], [[1, 0]], [[1, 1]]]), torch.tensor([[[False, True]]] * 3)
    assert metrics.PointingGame()(maps, truth) == 0.5


def test_the_largest_part_is_boxed():
    masks = boxes_to_masks(torch.tensor([[[0, 0, 2, 2], [3, 4, 8, 7]], [[0, 0, 0, 0]] * 2]), (8, 9))
    assert largest_component_boxes(masks).tolist() == [[3, 4, 8, 7], [0, 0, 0, 0]]
