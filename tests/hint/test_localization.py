import pytest
import torch

from hint_lightning.hint.measures.localization import boxes_from_maps, spread


@pytest.mark.parametrize("likeness", [0.0, 0.1, 0.2])
def test_a_telling_part_spreads_over_its_object_and_not_over_a_ground_that_is_a_little_like_it(likeness):
    thing, ground = torch.tensor([1.0, 0.0]), torch.tensor([likeness, (1 - likeness**2) ** 0.5])
    features, maps = ground[None, :, None, None].repeat(1, 1, 12, 12), torch.zeros(1, 1, 12, 12)
    features[0, :, 2:10, 3:9] = thing[:, None, None]
    maps[..., 2:4, 3:9] = 1
    found = spread(maps, features)[:, 0]
    expected = torch.zeros(1, 12, 12)
    expected[:, 2:10, 3:9] = 0.25
    torch.testing.assert_close(found, expected)
    assert boxes_from_maps(found, (12, 12)).tolist() == [[3, 2, 9, 10]]
