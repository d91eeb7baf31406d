import pytest
import torch
from torch import nn

from hint_lightning.bottleneck import GroundingOptions, ground

PAPER = {"percentile": 95}


@pytest.mark.parametrize(
    ("rule", "levels", "is_marked"), [(PAPER, 4.9, False), (PAPER, 5.1, True), ({}, 0.9, False), ({}, 1.1, True)]
)
def test_the_floor_is_in_grey_levels_from_0_to_255(rule, levels, is_marked):
    """The latent is the image itself, from -1 to 1, and the direction brightens one of its four pixels."""
    direction = torch.tensor([[2 * levels / 255, 0, 0, 0]])
    options = GroundingOptions(magnitudes=[1], votes=1, sigma=0, **rule)
    found = ground(nn.Unflatten(2, (2, 2)), torch.zeros(1, 1, 4), direction, options)
    assert found.differences.flatten().tolist() == pytest.approx([levels, 0, 0, 0])
    assert found.masks.flatten().tolist() == [is_marked, False, False, False]
