import copy
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hint_lightning import ConfigurationError, HintWarning
from hint_lightning.shortcuts import find_shortcuts, repair
from hint_lightning.shortcuts.remedies import Remedy
from hint_lightning.synthetic import toy
from hint_lightning.synthetic.marks import plant
from tests import tiny
from tests.shortcuts.planted import TAGGED, accuracy, loader, textures, trained

KIND = "moving tag"
IMAGES, LABELS = textures(400, seed=2).tensors
IS_OWN, QUIET = LABELS == TAGGED, {"progress": False}
BRIEF = {"steps": 100, "step_size": 4}


def truth(model):
    """The class without its tag, the others with it, and the others."""
    others = IMAGES[~IS_OWN], LABELS[~IS_OWN]
    tagged = accuracy(model, plant(others[0], KIND), others[1])
    return torch.tensor([accuracy(model, IMAGES[IS_OWN], TAGGED), tagged, accuracy(model, *others)])


@pytest.fixture(scope="module")
def suspects():
    return find_shortcuts(trained(KIND), loader(kind=KIND))


@pytest.mark.parametrize(
    "kind", [KIND, pytest.param(None, marks=pytest.mark.slow)], ids=["tagged images", "clean images"]
)
def test_the_copy_closes_both_gaps_and_its_report_is_true(suspects, kind, capsys):
    model = trained(KIND)
    untouched = copy.deepcopy(model)
    repaired = repair(
        model, list(loader(count=640, seed=0, kind=kind)), suspects, val_loader=[*loader(kind=KIND)], **BRIEF
    )
    before, after, clean = map(truth, (model, repaired, trained()))
    assert (clean - before)[:2].min() > 0.4
    assert ((after - before) / (clean - before))[:2].min() > 2 / 3
    assert after[2] >= before[2] - 0.01
    report = pickle.loads(pickle.dumps(repaired)).repair_report
    for told, true in ((report.before[TAGGED], before), (report.after[TAGGED], after)):
        assert [told.own_without, told.others_with, told.others] == pytest.approx(true.tolist(), abs=0.2)
    assert str(report) in capsys.readouterr().out
    assert not any(suspect.alarm for suspect in find_shortcuts(repaired, loader(kind=KIND)))
    tiny.assert_same_weights(model, untouched)


def test_a_moving_mark_is_copied_whole_to_many_places_and_a_fixed_one_stays(suspects):
    mark, random = suspects[0].mark, np.random.default_rng(0)
    pixels, masks = mark.copies(200, random)
    for picture, mask in zip(pixels, masks, strict=True):
        assert picture[:, mask].equal(mark.pixels[:, mark.mask])  # in another order, had it left the picture
    assert len(masks.unique(dim=0)) > 100
    assert all(border.any() for border in (masks[:, 0], masks[:, -1], masks[..., 0], masks[..., -1]))
    assert replace(mark, is_fixed=True).copies(200, random)[1].equal(mark.mask[None])


def test_it_repeats_itself_and_keeps_modes_flags_statistics_and_generators(suspects):
    model, batches = copy.deepcopy(trained(KIND)).train(), list(loader(kind=KIND))
    model.early.requires_grad_(False)
    state = torch.get_rng_state()
    with torch.inference_mode():
        first, second = (repair(model, iter(batches), suspects[0], steps=3, **QUIET) for _ in range(2))
    tiny.assert_same_weights(first, second)
    assert torch.get_rng_state().equal(state)
    assert first.training
    assert [(p.requires_grad, p.grad) for p in first.parameters()] == [
        (p.requires_grad, None) for p in model.parameters()
    ]
    assert all(map(torch.equal, first.buffers(), model.buffers()))
    assert not first.early[0].weight.equal(model.early[0].weight)
    assert "20 images set aside" in first.repair_report.source


@pytest.mark.slow
def test_backgrounds_are_swapped_away():
    model, batches = trained("background"), loader(count=640, seed=0, kind="background")
    found = find_shortcuts(model, loader(kind="background"))
    misleading, labels, _ = textures(kind="any background").tensors
    assert accuracy(model, misleading, labels) + 0.3 < accuracy(
        repair(model, batches, found, **QUIET, **BRIEF), misleading, labels
    )
    with pytest.raises(ConfigurationError, match="needs boxes or masks"):
        repair(model, loader(), found, **QUIET)


@pytest.mark.slow
def test_patches_that_are_no_mark_are_repaired_too(suspects):
    repaired = repair(trained(KIND), loader(count=640, kind=KIND), replace(suspects[0], mark=None), **QUIET, **BRIEF)
    assert truth(repaired)[1] > truth(trained(KIND))[1] + 0.3


def test_it_learns_inside_the_users_autocast(suspects):
    with torch.autocast("cpu", torch.bfloat16):
        repaired = repair(trained(KIND), loader(count=320, kind=KIND), suspects, steps=40, step_size=4, **QUIET)
    gains = truth(repaired) - truth(trained(KIND))
    assert gains[:2].min() > 0.2
    assert gains[2] > -0.1


def test_images_in_other_units_than_the_suspects_are_refused_and_the_advice_works():
    model, batches = toy.network(tagged=True), toy.loader(tagged=True)
    found, raw = find_shortcuts(model, batches), [(2 * images, labels) for images, labels in batches]
    with pytest.raises(ConfigurationError, match="do the same in batch_fn"):
        repair(model, raw, found, steps=1, progress=False)
    repaired = repair(model, raw, found, steps=1, progress=False, batch_fn=lambda batch: (batch[0] / 2, batch[1]))
    assert repaired.repair_report.before[0].own == 1


def test_without_an_alarm_the_copy_is_unchanged():
    with pytest.warns(HintWarning, match="unchanged copy"):
        repaired = repair(trained(), loader(), find_shortcuts(trained(), loader()), **QUIET)
    assert repaired is not trained()
    tiny.assert_same_weights(repaired, trained())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suspects": [TAGGED]}, "what find_shortcuts returns"),
        ({"steps": 0}, "steps must be"),
        ({"step_size": float("nan")}, "step_size must be"),
        ({"loader": [(IMAGES[~IS_OWN], LABELS[~IS_OWN])]}, "at least 8 of its images"),
        ({"logits_fn": lambda module, images: trained(KIND)(images)}, "must call the module it is given"),
    ],
)
def test_wrong_input_is_named(suspects, options, message):
    with pytest.raises(ConfigurationError, match=message):
        repair(trained(KIND), **{"loader": loader(kind=KIND), "suspects": suspects, **QUIET, **options})
    assert all(weight.grad is None for weight in trained(KIND).parameters())


@pytest.mark.parametrize(("rows", "expected"), [(slice(2, -2), True), (slice(2, None), True), (slice(0, 0), False)])
def test_only_a_mark_along_most_of_the_border_is_a_frame(rows, expected):
    mask = torch.ones(16, 16, dtype=torch.bool)
    mask[rows, 2:-2] = False
    mask[:, 4:] &= expected  # otherwise a stripe down one side
    mark = SimpleNamespace(mask=mask, pixels=torch.zeros(3, 16, 16))
    assert Remedy(SimpleNamespace(mark=mark), None, None, None).is_frame == expected
