import pytest
import torch
from torchvision.ops import roi_align

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.min_entropy.boxes import enlarge, overlaps, pool_boxes, stack_proposals


def test_proposals_are_clipped_sorted_and_told_once():
    given = torch.tensor([[5, 5, 99, 99], [-4, 0, 8, 8], [0, 0, 8, 8], [50, 50, 60, 60], [3, 3, 3, 9]])
    boxes = stack_proposals([given, given[:1]], (20, 30))
    assert boxes.tolist() == [[[0, 0, 8, 8], [5, 5, 30, 20]], [[5, 5, 30, 20], [0, 0, 0, 0]]]


@pytest.mark.parametrize("nothing", [[], torch.empty(0, 4), torch.zeros(3, 4), torch.tensor([[40, 40, 50, 50]])])
def test_an_image_without_proposals_gets_the_whole_image(nothing):
    assert stack_proposals([nothing], (20, 30)).tolist() == [[[0, 0, 30, 20]]]


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (torch.tensor([[10.0, 10, 4, 4]]), r"x_min.*\[10.0, 10.0, 4.0, 4.0\].*box_convert"),
        (torch.tensor([[0, 0, torch.nan, 4]]), "finite"),
        (torch.tensor([[0.1, 0.2, 0.9, 1]]), "must be in pixels"),
        (torch.zeros(3, 5), r"shape \(boxes, 4\); got \(3, 5\)"),
        (torch.zeros(10_001, 4), "the limit is 10000"),
    ],
)
def test_malformed_proposals_are_refused(boxes, message):
    with pytest.raises(ConfigurationError, match=message):
        stack_proposals([boxes], (20, 30))


def test_padding_overlaps_nothing():
    boxes = torch.tensor([[[0.0, 0, 2, 2], [1, 0, 3, 2], [0, 0, 0, 0]]])
    torch.testing.assert_close(overlaps(boxes, boxes)[0], torch.tensor([[1, 1 / 3, 0], [1 / 3, 1, 0], [0, 0, 0]]))


@pytest.mark.parametrize("shape", [(6, 12), (24, 24)])
@pytest.mark.parametrize("bins", [1, 3])
def test_pooling_is_roi_align_with_its_gradient(random_boxes, shape, bins):
    maps = torch.randn(2, 5, *shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    boxes = enlarge(random_boxes(2, 9), 1.7)  # some overhang the image
    scaled = boxes * torch.tensor([shape[1], shape[0]] * 2) / 48
    expected = roi_align(maps, list(scaled), bins, aligned=True).movedim(1, -1).reshape(2, 9, -1)
    found = pool_boxes(maps, boxes, (48, 48), bins)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(pooled.square().sum(), maps) for pooled in (found, expected)))


def test_pooling_reads_the_positions_under_the_box():
    maps = torch.arange(16.0).reshape(1, 1, 4, 4)
    pooled = pool_boxes(maps, torch.tensor([[[16.0, 0, 32, 8]]]), (16, 32), 1)
    assert pooled.item() == pytest.approx((2 + 3 + 6 + 7) / 4)
