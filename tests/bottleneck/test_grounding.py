import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from hint_lightning import ConfigurationError
from hint_lightning.bottleneck import GroundingOptions, ground
from hint_lightning.bottleneck.grounding import above_threshold


def test_masks_equal_the_papers_steps_in_numpy():
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(6, 3 * 64), nn.Unflatten(1, (3, 8, 8)), nn.Upsample(256, mode="bicubic"), nn.Tanh()
    generator, latents, direction = nn.Sequential(*layers), torch.randn(2, 2, 3), 0.1 * torch.randn(2, 3)
    options = GroundingOptions(batch_size=7)
    for latent, mask in zip(latents, ground(generator, latents, direction, options).masks, strict=True):
        start, *moved = (
            127.5 * generator((latent + e * direction)[None])[0].detach() for e in (0, *options.magnitudes)
        )
        maps = [ndimage.gaussian_filter((image - start).abs().mean(0), 3, mode="mirror", radius=9) for image in moved]
        expected = sum(values >= max(np.percentile(values, 95), 5) for values in maps) >= 5
        assert expected.sum() > 1000
        assert (mask.numpy() != expected).sum() <= 3


def test_a_large_flat_region_does_not_vanish():
    maps = torch.zeros(10, 10)
    maps[:4] = 50
    assert above_threshold(maps, percentile=95, floor=5).equal(maps > 0)


@pytest.mark.parametrize("option", [{"votes": 11}, {"magnitudes": [0] * 5}, {"percentile": 101}, {"floor": 0}])
def test_wrong_options_are_named(option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        GroundingOptions(**option)
