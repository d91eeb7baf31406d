"""Segments and boxes: readability by position, with folds by image."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from torch import nn
from torch.nn import functional

from hint_lightning import ConceptHierarchy, ConfigurationError, HintWarning, LayerResult, explain
from hint_lightning.hint.measures.samples import evenly_by_class
from hint_lightning.hint.targets.painting import OUTSIDE, painted
from tests import tiny

NAMES = ["sky", "road", "car"]
PLAIN = nn.Sequential(nn.Identity(), nn.AvgPool2d(2), nn.Conv2d(5, 1, 1))


def scenes(count=120, seed=0, strength=1.5, side=8):
    """Channel i carries class i. Cars are small."""
    generator = torch.Generator().manual_seed(seed)
    masks = torch.multinomial(torch.tensor([10, 10, 1.0]), count * side**2 // 4, True, generator=generator)
    masks = masks.view(count, side // 2, side // 2).repeat_interleave(2, 1).repeat_interleave(2, 2)
    noise = torch.randn(count, 5, side, side, generator=generator)
    return noise + strength * functional.one_hot(masks, 5).movedim(3, 1), masks


def found(*batches, model=PLAIN, **options):
    options = {"layers": "0", "segments": NAMES, "permutations": 8, "progress": False, **options}
    return explain(model, list(batches), **options).result


def test_positions_are_read_as_scikit_learn_reads_them():
    images, masks = scenes()
    result, rows = found((images, masks), hierarchy={"ground": ["road", "car"]}), images.movedim(1, 3).flatten(0, 2)
    folds = {"cv": GroupKFold(5), "groups": np.arange(len(rows)) // 64, "method": "decision_function"}
    for name, truth in {"sky": masks == 0, "car": masks == 2, "ground": masks > 0}.items():
        scores = cross_val_predict(LogisticRegression(), rows, truth.flatten(), **folds)
        assert result.score(name).readability == pytest.approx(roc_auc_score(truth.flatten(), scores), abs=0.015)
        assert result.score(name).readability_images == truth.any((1, 2)).sum()
    assert [result.top_neurons(name, 1) for name in NAMES] == [[0], [1], [2]]
    maps = LayerResult.from_record(result.to_record()).concept_maps(PLAIN, images, "road")
    assert roc_auc_score((masks == 1).flatten(), maps.flatten()) > 0.85


@pytest.mark.parametrize("mark", [255, -1, -100])
def test_ignored_pixels_count_nowhere(mark):
    images, masks = scenes()
    hidden, spoilt = masks.clone(), images.clone()
    hidden[:, :4], spoilt[:, :, :4] = mark, 50 * images[:, :, :4].flip(0)
    result = found((spoilt, hidden.byte() if mark > 0 else hidden))
    tiny.assert_same_result(result, found((images, hidden)))
    torch.testing.assert_close(result.shapley, found((images[:, :, 4:], masks[:, 4:])).shapley, atol=1e-4, rtol=0)


def test_the_forms_of_a_batch_agree():
    images, masks = scenes(24)
    expected = found((images, masks), layers="1")
    for batch in (
        (images, masks[:, None].float()),
        (images, torch.zeros(24), masks),
        {"image": images, "label": torch.zeros(24), "segments": masks},
        {"pixel_values": images, "labels": masks},
        {"image": images, "mask": masks},
        {"image": images, "label": masks, "boxes": torch.ones(24, 4)},
        (tuple(images), tuple(masks)),
    ):
        tiny.assert_same_result(found(batch, layers="1"), expected)


def test_a_position_takes_the_class_of_most_of_its_pixels():
    masks = torch.tensor([[0, 0, 0], [0, 2, 1], [0, 1, 1]]).repeat(40, 2, 2)
    masks[::2] = 1 - masks[::2].clamp_max(1)
    images = torch.rand(40, 1, 6, 6, generator=torch.Generator().manual_seed(0))
    result = found((images, masks), model=nn.Sequential(nn.AvgPool2d(3)))
    assert result.scores["readability_images"].tolist() == [20, 20, 0]


@pytest.mark.parametrize("dimensions", [1, 3])
def test_signals_and_volumes_have_segments_too(dimensions):
    generator = torch.Generator().manual_seed(0)
    masks = torch.randint(3, (40, *[6] * dimensions), generator=generator)
    inputs = functional.one_hot(masks, 5).movedim(-1, 1) + 0.1 * torch.randn(
        40, 5, *masks.shape[1:], generator=generator
    )
    model = nn.Sequential(getattr(nn, f"Conv{dimensions}d")(5, 8, 1), nn.Flatten())
    assert found((inputs, masks), model=model).scores["readability"].min() > 0.99


def test_a_large_grid_is_thinned_and_its_maps_are_still_whole():
    images, masks = scenes(12, strength=4, side=96)
    result = found((images, masks))
    assert result.scores["readability"].min() > 0.99
    assert ((result.concept_maps(PLAIN, images, "sky") > 0.5) == (masks == 0)).float().mean() > 0.98


def test_the_sample_of_positions_is_unbiased_and_finds_small_segments():
    classes = torch.tensor([0] * 90 + [1] * 2 + [-1] * 4 + [-2] * 4).expand(500, -1)
    positions, weights = evenly_by_class(classes, 4, 0, np.arange(500))
    drawn = classes.gather(1, positions)
    assert (drawn == 1).any(1).all()
    assert [float(weights[drawn == c].sum() / 500) for c in (0, 1, -1, -2)] == pytest.approx([90, 2, 4, 0], rel=0.05)


def test_an_image_that_can_be_recognised_teaches_nothing_about_its_pixels():
    """Each image has a look and a class of its own, at random. Folds by position would score 1."""
    covered = []
    for seed in range(12):
        generator = torch.Generator().manual_seed(seed)
        images = torch.randn(60, 64, 1, 1, generator=generator) + 0.1 * torch.randn(60, 64, 4, 4, generator=generator)
        masks = torch.randint(3, (60, 1, 1), generator=generator).expand(-1, 4, 4)
        scores = found((images, masks), model=nn.Sequential(nn.Identity()), permutations=1).scores
        covered += ((scores["readability_low"] < 0.5) & (scores["readability_high"] > 0.5)).tolist()
    assert np.mean(covered) >= 0.9


def test_changes_are_judged_by_image():
    weak, strong = (found(scenes(strength=strength)) for strength in (0.5, 2))
    same = found(scenes(strength=2), model=nn.Sequential(nn.Conv2d(5, 16, 1)))
    assert {change.verdict for change in same.changes_since(strong).values()} == {"alike"}
    assert {change.verdict for change in strong.changes_since(weak).values()} == {"stronger"}
    blind = nn.Sequential(nn.Conv2d(5, 2, 1, bias=False))
    blind[0].weight.data = torch.eye(5)[[0, 4], :, None, None]
    changes = found(scenes(strength=2), model=blind).changes_since(strong)
    assert changes["car"].verdict == "weaker"
    few = [found(scenes(8, side=16), model=model) for model in (PLAIN, blind)]
    assert {change.verdict for change in few[1].changes_since(few[0]).values()} == {"unknown"}


def test_with_whole_images_a_segment_is_present_or_not():
    images, masks = scenes(side=4)
    present = torch.stack([(masks == label).any((1, 2)) for label in range(3)], dim=1)
    expected = found((images, present), segments=None, attributes=NAMES)
    tiny.assert_same_result(found((images, masks), regions="image"), expected)


def test_boxes_are_painted_with_the_small_ones_on_top():
    boxes = torch.tensor([[[1, 1, 2, 2], [0, 0, 3, 2], [0, 0, 0, 0.0]]])
    expected = [[0, 0, 0, OUTSIDE], [0, 2, 0, OUTSIDE], [OUTSIDE] * 4]
    assert painted(boxes, torch.tensor([[2, 0, 1]]), (3, 4))[0].tolist() == expected


def spoilt(change):
    images, masks = scenes(16)
    return images, change(masks)


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (spoilt(lambda masks: masks + 1), {}, 'label 3 is out of range.*put "background" first'),
        (spoilt(lambda masks: masks / 255), {}, "whole numbers"),
        (spoilt(lambda masks: masks[:, :4]), {}, r"for each pixel.*got \(16, 4, 8\)"),
        (spoilt(lambda masks: torch.stack([masks > 0, masks > 1], dim=1)), {}, "no pixel two classes"),
        (spoilt(lambda masks: 0.9 * functional.one_hot(masks, 3).movedim(3, 1)), {}, "must hold 0 or 1"),
        (spoilt(lambda masks: masks[:, ::2, ::2]), {}, "batch_fn can resize"),
        (spoilt(lambda masks: masks[:, 0, 0]), {}, "Could not find a tensor of segments"),
        (
            spoilt(lambda masks: [{"boxes": torch.tensor([[0.1, 0.1, 0.5, 0.5]]), "labels": torch.ones(1)}] * 16),
            {},
            "in pixels",
        ),
        (
            spoilt(lambda masks: [{"boxes": torch.tensor([[5, 5, 2, 2]]), "labels": torch.ones(1)}] * 16),
            {},
            "in pixels",
        ),
        (spoilt(lambda masks: masks), {"hierarchy": ConceptHierarchy.flat(["a", "b"])}, "has 3 names"),
        (spoilt(lambda masks: masks), {"model": nn.Sequential(nn.AdaptiveAvgPool2d(1))}, "positions lie on the input"),
        (spoilt(lambda masks: masks), {"segments": None, "regions": "saliency"}, "segments="),
    ],
)
def test_labels_that_cannot_work_are_refused(batch, options, message):
    with pytest.raises(ConfigurationError, match=message):
        found(batch, **options)


def test_a_label_out_of_range_in_a_late_batch_is_not_passed_over():
    with pytest.raises(ConfigurationError, match="label 7 is out of range"):
        found(scenes(16), spoilt(lambda masks: masks + 5))


def test_a_name_too_many_is_reported():
    with pytest.warns(HintWarning, match="lack fit or held-out images.*'tree'"):
        found(scenes(), segments=[*NAMES, "tree"])
