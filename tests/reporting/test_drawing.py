import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from hint_lightning.reporting.drawing import label, overlays


def test_overlays_keep_the_inside_dim_the_rest_and_outline_the_edge():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 14, 3), dtype=np.uint8))
    maps = torch.rand(3, 9, 14, generator=torch.Generator().manual_seed(0)) ** 0.3
    for drawn, values in zip(overlays(image, maps), maps.numpy(), strict=True):
        drawn, plain, inside = np.asarray(drawn), np.asarray(image), values >= 0.5
        interior = ndimage.binary_erosion(inside, border_value=1)
        assert (drawn[interior] == plain[interior]).all()
        assert (drawn[inside & ~interior] == (255, 214, 10)).all()
        assert (drawn[~inside] <= plain[~inside] / 2).all()


@pytest.mark.parametrize("words", ["long-horned beetle", "illicit little lilies", "W" * 500])
def test_a_shortened_label_fits_with_its_ellipsis(words):
    assert all(width - 14 <= label(words, width).width <= width + 1 for width in range(20, 90))


def test_a_long_label_with_line_breaks_is_drawn_on_one_line():
    assert label("two\nlines " * 20).tobytes() == label("two lines " * 20).tobytes()
