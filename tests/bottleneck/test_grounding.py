import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.filters import threshold_otsu
from torch import nn

from hint_lightning import ConfigurationError
from hint_lightning.bottleneck import GroundingOptions, ground
from hint_lightning.bottleneck.grounding import above_threshold
from hint_lightning.data.otsu import otsu_thresholds


def test_masks_equal_the_papers_steps_in_numpy():
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(6, 3 * 64), nn.Unflatten(1, (3, 8, 8)), nn.Upsample(256, mode="bicubic"), nn.Tanh()
    generator, latents, direction = nn.Sequential(*layers), torch.randn(2, 2, 3), 0.1 * torch.randn(2, 3)
    options = GroundingOptions(batch_size=7, percentile=95)
    for latent, mask in zip(latents, ground(generator, latents, direction, options).masks, strict=True):
        start, *moved = (
            127.5 * generator((latent + e * direction)[None])[0].detach() for e in (0, *options.magnitudes)
        )
        maps = [ndimage.gaussian_filter((image - start).abs().mean(0), 3, mode="mirror", radius=9) for image in moved]
        expected = sum(values >= max(np.percentile(values, 95), 5) for values in maps) >= 5
        assert expected.sum() > 1000
        assert (mask.numpy() != expected).sum() <= 3


@pytest.mark.parametrize("side", [4, 20])
def test_a_mask_takes_a_concept_of_any_size_and_leaves_out_a_tint(side):
    """The latent is the image. The direction tints all of it, a dark corner more, and turns a square blue."""
    direction, square = torch.zeros(3, 32, 32), torch.zeros(32, 32, dtype=torch.bool)
    square[6 : 6 + side, 6 : 6 + side] = True
    direction[0] = 0.05
    direction[0, :2, :2] = 0.1
    direction[2, square] = 0.045
    generator, latents = nn.Unflatten(2, (32, 32)), torch.zeros(1, 3, 1024)
    found, paper = (
        ground(generator, latents, direction.flatten(1), GroundingOptions(sigma=0, percentile=p)) for p in (None, 95)
    )
    assert found.masks[0].equal(square)
    assert paper.masks[0, 0, 0]
    direction[2] = direction[0, :2, :2] = direction[0, -1, -1]
    assert not ground(generator, latents, direction.flatten(1)).masks.any()


def test_the_cut_into_two_groups_equals_scikit_images():
    values = torch.randint(40, (5, 200), generator=torch.Generator().manual_seed(0)) ** 2
    for row, cut in zip(values, otsu_thresholds(values), strict=True):
        assert (row > cut).equal(row > threshold_otsu(row.numpy()))


def test_a_large_flat_region_does_not_vanish():
    maps = torch.zeros(10, 10)
    maps[:4] = 50
    assert above_threshold(maps, percentile=95, floor=5).equal(maps > 0)


@pytest.mark.parametrize("option", [{"votes": 11}, {"magnitudes": [0] * 5}, {"percentile": 101}, {"floor": 0}])
def test_wrong_options_are_named(option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        GroundingOptions(**option)
