"""Images are known by their content: copies count once, and snapshots are paired whatever the loader's order."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from hint_lightning import HintWarning, explain
from hint_lightning.data.signatures import sets_of_copies, signatures_of
from hint_lightning.synthetic.colour_words import tinted_batches
from hint_lightning.synthetic.shapes import Shapes
from tests import tiny

CLIPS = Shapes(40, size=24, seed=5).images


def sets(images, labels=None):
    labels = torch.full((len(images),), -1) if labels is None else labels
    return sets_of_copies(signatures_of(images, [2, 3]), labels)


def frames(drift=0.0):
    images = CLIPS.repeat_interleave(12, 0)
    return images + 0.02 * torch.randn_like(images) + drift * (torch.arange(480) % 12)[:, None, None, None]


@pytest.mark.parametrize("drift", [0, 0.01])
def test_a_clips_frames_are_one_set(drift):
    labels = (torch.arange(40) % 4).repeat_interleave(12)
    assert sets(frames(drift), labels).tolist() == np.repeat(range(40), 12).tolist()


def test_different_images_stay_apart_even_if_their_class_looks_alike():
    shapes, labels = Shapes(480, size=24), torch.arange(200) % 2
    assert len(set(sets(shapes.images, shapes.labels))) == 480
    alike = torch.randn(200, 3, 64, 64) + 3 * labels[:, None, None, None]
    assert len(set(sets(alike, labels))) == 200
    assert len(set(sets(alike[:2].repeat(50, 1, 1, 1), labels[:100]))) == 2  # exact copies count once in any case


def test_a_shared_colour_or_dimness_makes_no_copy_and_a_shared_pattern_does():
    tinted = torch.cat(tinted_batches(600))
    assert len(set(sets(tinted))) > 570
    assert len(set(sets(torch.rand(600, 3, 1, 1).expand(-1, -1, 8, 8)))) > 570
    contrasts = torch.where(torch.arange(300) < 100, 0.02, 1.0)[:, None, None, None]
    assert len(set(sets(contrasts * torch.randn(300, 3, 8, 8)))) == 300
    assert len(set(sets(torch.cat([tinted[:50], tinted[:50] + 0.002 * torch.randn(50, 3, 8, 8)])))) == 50


def test_sets_are_those_of_all_pairs_across_blocks():
    images = torch.randn(700, 3, 8, 8)
    sources = torch.randint(700, (600,))
    found = sets(torch.cat([images, images[sources] + 0.01 * torch.randn(600, 3, 8, 8)]))
    assert found.tolist() == [*range(700), *sources.tolist()]


def explained(images, labels, net=None, shuffle=False, **options):
    loader = tiny.loader(TensorDataset(images, labels), 60, shuffle=shuffle)
    options = {"layers": "late", "regions": "image", "permutations": 1, "progress": False} | options
    return explain(tiny.network() if net is None else net, loader, **options).result


def test_frames_of_videos_with_random_labels_are_not_readable():
    with pytest.warns(HintWarning, match="near-copies of only 40"):
        found = explained(frames(), (torch.randperm(40) % 4).repeat_interleave(12))
    assert (found.scores["readability_low"] < 0.5).all()
    assert found.scores["readability_images"].tolist() == [10] * 4
    assert not (found.scores["selectivity"] > 0.7).any()


def test_naming_the_videos_gives_selectivity_too():
    videos = torch.arange(40).repeat_interleave(12)
    batch = {"image": frames(), "label": videos % 2, "group": videos}
    found = explain(tiny.network(2), [batch], layers="late", regions="image", progress=False).result
    assert found.scores["selectivity"].isfinite().all()


def faint(seed, strength=0.3):
    labels = torch.arange(240) % 2
    noise = torch.randn(240, 3, 12, 12, generator=torch.Generator().manual_seed(seed))
    return noise + strength * labels[:, None, None, None], labels


@pytest.mark.filterwarnings("ignore:The loader shuffles")
def test_a_loader_that_shuffles_gives_the_same_readability_each_time():
    one, other = (explained(*faint(0, 0.05), shuffle=True) for _ in range(2))
    torch.testing.assert_close(one.scores["readability"], other.scores["readability"], atol=1e-3, rtol=0)
    assert {change.verdict for change in other.changes_since(one).values()} == {"alike"}


@pytest.mark.parametrize("way", ["mirrored", "other images"])
def test_a_real_change_is_seen_on_augmented_or_other_images_and_none_without(way):
    def later(seed, strength):
        images, labels = faint(seed if way == "mirrored" else seed + 100, strength)
        return (images.flip(3), labels) if way == "mirrored" else (images[:201].flip(0), labels[:201].flip(0))

    net = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU())
    verdicts = []
    for seed in range(12):
        before = explained(*faint(seed, 0.05), net, layers="1")
        verdicts.append(explained(*later(seed, 0.05), net, layers="1").changes_since(before)["class 1"].verdict)
    assert sum(verdict in ("stronger", "weaker") for verdict in verdicts) <= 1
    change = explained(*later(11, 0.4), net, layers="1").changes_since(before)["class 1"]
    assert change.verdict == "stronger"
    assert ("other images" in change.reason) == (way == "other images")
