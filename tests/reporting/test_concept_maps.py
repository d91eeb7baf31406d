import numpy as np
import pytest
import torch

from hint_lightning import ConfigurationError, draw_concept_maps


def red_pixels(maps):
    images = torch.zeros(2, 3, 8, 8)
    images[:, 0] = 1
    return int((np.asarray(draw_concept_maps(images, maps)) == (255, 0, 0)).all(axis=2).sum())


def test_an_image_shows_where_its_map_is_high():
    plain = red_pixels({})
    half = torch.zeros(2, 4, 4)
    half[:, :2] = 1
    assert plain == 2 * 128 * 128
    assert red_pixels({"nowhere": torch.zeros(2, 4, 4)}) == plain
    assert red_pixels({"image": torch.ones(2, 4, 4, requires_grad=True)}) == 2 * plain
    assert red_pixels({"top": half}) == pytest.approx(1.5 * plain, rel=0.01)


@pytest.mark.parametrize(
    ("images", "maps", "message"),
    [
        ((3, 8, 8), (3, 4, 4), "images must be"),
        ((0, 3, 8, 8), (0, 4, 4), "at least one image"),
        ((2, 3, 8, 8), (3, 4, 4), "'dog' must be"),
        ((2, 3, 8, 8), (2, 4), "'dog' must be"),
    ],
)
def test_wrong_shapes_are_named(images, maps, message):
    with pytest.raises(ConfigurationError, match=message):
        draw_concept_maps(torch.zeros(images), {"dog": torch.zeros(maps)})
