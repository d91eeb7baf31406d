"""`find_patterns`, on cells whose true directions are known, and on cells that have none."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.models import VisionTransformer

from hint_lightning import ConfigurationError, Patterns, draw_patterns, explain, find_patterns, pattern_concepts
from hint_lightning.synthetic import toy
from hint_lightning.synthetic.colour_words import ColourWords
from tests import tiny
from tests.language.planted import colour_copier, tinted_loader

PLAIN = nn.Sequential(nn.AvgPool2d(1))  # its cells are the input's


def find(model, loader, *arguments, **options):
    return find_patterns(model, loader, *arguments, progress=False, **options)


def planted(images=200):
    """Each cell is one of 6 directions in 32 neurons, at any strength, plus noise."""
    owners = torch.randint(6, (images, 8, 8))
    cells = torch.randn(6, 32)[owners] * (1 + torch.rand(images, 8, 8, 1)) + 0.3 * torch.randn(images, 8, 8, 32)
    return cells.movedim(-1, 1), owners


def test_every_planted_direction_becomes_a_pattern():
    cells, owners = planted()
    patterns = find(PLAIN, list(cells.split(32)), "0", count=24)
    nearest = patterns.maps(PLAIN, cells).argmax(1).flatten()
    usual = torch.stack([owners.flatten()[nearest == index].mode().values for index in nearest.unique()])
    assert adjusted_rand_score(owners.flatten(), usual[nearest.unique(return_inverse=True)[1]]) > 0.99
    assert patterns[0].agreement > 0.95
    assert sum(pattern.share for pattern in patterns) == pytest.approx(1)
    assert patterns[0].push is None
    with pytest.raises(ConfigurationError, match="have no push"):
        patterns.for_class(0)


def test_noise_gives_no_firm_pattern():
    patterns = find(PLAIN, list(torch.randn(200, 64, 8, 8).split(32)), "0", count=32)
    assert not any(pattern.is_firm for pattern in patterns)


def test_copies_of_one_image_do_not_agree_with_each_other():
    patterns = find(PLAIN, [torch.randn(1, 32, 8, 8).expand(64, -1, -1, -1)], "0", count=8)
    assert all(math.isnan(pattern.agreement) and not pattern.is_firm for pattern in patterns)


def test_an_example_is_where_its_pattern_lies():
    data = tiny.patches(96, size=(24, 24))
    patterns = find(PLAIN, tiny.loader(data), "0", count=12)
    for colour in tiny.COLOURS[::2]:
        pattern = patterns[int(patterns.likeness(colour[None, :, None]).argmax())]
        maps = patterns.maps(PLAIN, data.tensors[0])[:, pattern.index]
        for example in pattern.examples:
            left, top, right, bottom = map(round, example.box)
            assert example.label == data.tensors[1][example.image]
            assert torch.isclose(maps[example.image, top:bottom, left:right], torch.tensor(example.likeness)).any()
        assert len({example.image for example in pattern.examples}) == len(pattern.examples) > 5


def test_a_push_is_what_the_head_makes_of_the_patterns_cells():
    model = tiny.network().eval()
    images = tiny.patches(64).tensors[0]
    patterns = find(model, [images], "late", count=6)
    with torch.no_grad():
        cells = model[:2](images).movedim(1, -1).flatten(0, 2)
        owners = patterns.maps(model, images).argmax(1).flatten()
        for pattern in patterns:
            rise = model.head[3](cells[owners == pattern.index].mean(0)) - model.head[3](cells.mean(0))
            torch.testing.assert_close(pattern.push, rise - rise.mean(), atol=1e-4, rtol=0)


def test_the_batch_size_makes_no_difference_and_the_seed_does():
    one, other, seeded = (
        find(tiny.network(), tiny.loader(batch_size=size), count=6, seed=seed)
        for size, seed in ((16, 0), (7, 0), (7, 1))
    )
    torch.testing.assert_close(one.directions, other.directions, atol=1e-4, rtol=0)
    assert one.example_images.equal(other.example_images)
    assert not torch.allclose(one.directions, seeded.directions, atol=1e-2)


def test_a_vision_transformers_patterns_lie_on_its_patches():
    model = VisionTransformer(16, 4, 2, 2, 16, 32, num_classes=4)
    nn.init.normal_(model.heads.head.weight)
    patterns = find(model, toy.loader(), count=4)
    assert patterns.maps(model, toy.loader().dataset[:3][0]).shape == (3, 4, 4, 4)
    assert patterns[0].examples[0].box is not None


def test_a_stored_result_is_the_same_and_one_without_images_draws_nothing():
    patterns = find(toy.network(), toy.loader(), "colours", count=8)
    again = Patterns.from_record(patterns.to_record())
    assert [(one.examples, one.agreement) for one in again] == [(one.examples, one.agreement) for one in patterns]
    assert np.array_equal(draw_patterns(again), draw_patterns(patterns))
    with pytest.raises(ConfigurationError, match="without pictures"):
        draw_patterns(patterns.without_images())


def test_a_pattern_is_named_by_what_it_shows():
    words = {"names": True, "language_model": ColourWords(), "vocabulary": ["red", "green", "blue", "zebra"]}
    patterns = find(colour_copier(), tinted_loader(), "copy", count=6, normalisation=(0, 1), **words)
    names = [patterns.for_class(name)[0].name.text for name in ("poppy", "lawn", "sky")]
    assert all(name.startswith(colour) for name, colour in zip(names, ("red", "green", "blue"), strict=True))


def test_a_pattern_is_a_concept_that_a_blind_network_does_not_hold():
    model, loader = toy.network(), toy.loader()
    patterns = find(model, loader, "colours", count=8)
    targets = pattern_concepts(patterns, model, {"found": patterns.for_class("blue")[0]})
    blind = toy.network()
    blind.colours[0].weight.data.zero_()
    seeing, unseeing = (
        explain(one, loader, layers="colours", targets=targets, progress=False) for one in (model, blind)
    )
    assert seeing.result.scores["readability"][0] > 0.9
    assert not unseeing.result.scores["readability"][0] > 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 1025}, "at most 1024"),
        ({"count": 1}, "at least 2"),
        ({"count": 1000}, "1000 patterns need 4000 cells"),
        ({"layer": "lait"}, "late"),
        ({"vocabulary": ["dog"]}, "needs names=True"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        find(tiny.network(), tiny.loader(), **options)


def test_the_kept_cells_of_a_wide_layer_stay_under_ten_megabytes():
    loader = DataLoader(functional.relu(torch.randn(128, 1024, 10, 10)), 32)
    record = find(PLAIN, loader, "0", count=2).to_record()
    kept = [tensor.nbytes for name, tensor in record.tensors.items() if name.startswith(("kept", "keys", "owners"))]
    assert 9e6 < sum(kept) <= 1e7
