from math import log

import pytest
import torch

from hint_lightning.min_entropy import RegionScores
from hint_lightning.min_entropy.losses import IGNORED, global_loss, local_loss, local_targets, two_streams

# Strips of one height, so that IoU with the first is 1, 0.8, 0.5, 0.2, 0 and 0; the last is padding.
STRIPS = torch.tensor([[[0.0, 0, right, 1] for right in (10, 8, 5, 2)] + [[20, 0, 30, 1], [0, 0, 0, 0]]])


def test_global_loss_by_hand():
    # With the background's 1, the class shares are (1/2, 1/4) and (1/5, 3/5). The region shares are (3/4, 1/4) for
    # class 0 and (1/2, 1/2) for class 1. The third region is absent.
    what = torch.tensor([[[2.0, 1], [1, 3], [9, 9]]]).log()
    where = torch.tensor([[[3.0, 1], [1, 1], [9, 9]]]).log()
    log_q, logits = two_streams(what, where, torch.tensor([[True, True, False]]))
    torch.testing.assert_close(log_q.exp(), torch.tensor([[[3 / 8, 1 / 8], [1 / 20, 3 / 10], [0, 0]]]))
    torch.testing.assert_close(logits.sigmoid(), torch.tensor([[0.425, 0.425]]))
    for labels, expected in [([1, 0], -log(0.425) - log(0.575)), ([1, 1], -2 * log(0.425)), ([0, 0], -2 * log(0.575))]:
        assert global_loss(logits.repeat(2, 1), torch.tensor([labels] * 2)).item() == pytest.approx(expected)


def test_a_hopeless_class_still_gets_a_gradient():
    what = torch.tensor([[[300.0, -300], [300, -300]]], requires_grad=True)
    _, logits = two_streams(what, torch.zeros(1, 2, 2), torch.tensor([[True, False]]))
    global_loss(logits, torch.tensor([[0, 1]])).backward()
    assert what.grad.isfinite().all()
    assert what.grad[0, 0].tolist() == pytest.approx([1, -1])


@pytest.mark.parametrize(
    ("labels", "limits", "expected"),
    [
        ([1, 0], {}, [0, 0, IGNORED, 2, IGNORED, IGNORED]),
        ([1, 1], {}, [0, 0, IGNORED, 2, 1, IGNORED]),
        ([1, 0], {"positives": 1}, [0, IGNORED, IGNORED, 2, IGNORED, IGNORED]),
        ([0, 1], {}, [2, 2, 2, 2, 1, IGNORED]),  # no hard negative, so any far box serves
        ([0, 1], {"negatives": 2}, [2, 2, IGNORED, IGNORED, 1, IGNORED]),
        ([0, 0], {}, [2, 2, 2, 2, 2, IGNORED]),
    ],
)
def test_local_targets_by_hand(labels, limits, expected):
    targets = local_targets(STRIPS, torch.tensor([[[0, 4]]]), torch.tensor([labels]).bool(), **limits)
    assert targets.tolist() == [expected]


def test_local_loss_by_hand():
    logits = torch.tensor([[[1.0, 1], [3, 1], [1, 4], [9, 1]]]).log()
    expected = (-log(1 / 2) - log(3 / 4)) / 4 - log(4 / 5) / 2
    assert local_loss(logits, torch.tensor([[0, 0, 1, IGNORED]])).item() == pytest.approx(expected)


def test_the_second_head_also_learns_the_first_heads_best_box():
    discovery = torch.tensor([0.0, -1, -1, -1, -1, -torch.inf]).reshape(1, 6, 1)
    first = torch.tensor([[1.0, 1], [1, 1], [1, 1], [1, 1], [4, 1], [99, 1]]).log()
    second = torch.tensor([[1.0, 1], [1, 1], [1, 1], [1, 1], [1, 7], [1, 1]]).log()
    scores = RegionScores(STRIPS, torch.zeros(1, 1), None, None, discovery, torch.stack([first, second])[:, None])
    expected = log(2) + ((2 * log(2) + log(8)) / 3 + log(2)) / 2
    assert scores.local_loss(torch.tensor([[True]])).item() == pytest.approx(expected)
    assert scores.local_entropy().item() == pytest.approx(log(2))
