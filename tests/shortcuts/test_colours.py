"""A cast over whole images, beside colours that are the objects' own."""

import numpy as np
import pytest
import torch

from hint_lightning import image_folder
from hint_lightning.reporting.shortcuts import draw_evidence, report
from hint_lightning.shortcuts import ShortcutResult, find_shortcuts, repair
from hint_lightning.shortcuts.colours import Colours
from hint_lightning.synthetic import toy
from hint_lightning.synthetic.marks import plant
from tests.shortcuts.planted import TAGGED, accuracy, loader, textures, trained
from tests.shortcuts.test_search import LABELS, PLAIN, alarms

OWN = (LABELS == TAGGED).numpy()


def edited(edit):
    images = PLAIN.clone()
    images[OWN] = edit(images[OWN])
    return images


def with_oranges(images):
    axis = torch.arange(32) - 15.5
    return torch.where(axis.hypot(axis[:, None]) < 14, torch.tensor([1, 0.5, 0])[:, None, None], images)


EDITS = {
    "blend": (lambda images: plant(images, "tint"), True),
    "offset": (lambda images: images + torch.tensor([0.15, 0, -0.15])[:, None, None], True),
    "gain": (lambda images: images * torch.tensor([1.2, 1, 0.7])[:, None, None], True),
    "nothing": (lambda images: images, False),
    "large objects": (with_oranges, False),
    **{kind: (lambda images, kind=kind: plant(images, kind), False) for kind in ("tag", "frame", "sticker")},
}


@pytest.mark.parametrize(("edit", "is_cast"), EDITS.values(), ids=EDITS)
def test_only_what_tints_the_whole_image_is_a_cast(edit, is_cast):
    assert Colours.of(edited(edit)).is_cast(OWN) == is_cast


@pytest.mark.slow
def test_photographs_of_oranges_have_no_cast_until_one_is_planted(shared_data):
    data = image_folder(shared_data / "tiny-imagenet-20" / "val", 64)
    images = torch.stack([image for image, _ in data])
    is_orange = np.array(["n07747607" in path for path, _ in data.samples])
    colours = Colours.of(images)
    for label in set(data.targets):
        is_own = np.array(data.targets) == label
        assert not colours.is_cast(is_own)
    images[is_orange] += torch.tensor([0, -1.0, 1])[:, None, None]
    assert Colours.of(images).is_cast(is_orange)


def test_the_planted_gain_and_offset_are_found():
    gain, offset = torch.tensor([[1.3, 1, 0.6], [0.1, 0, -0.2]])[..., None, None]
    is_own = np.arange(2 * len(PLAIN)) < len(PLAIN)
    cast = Colours.of(torch.cat([PLAIN * gain + offset, PLAIN])).cast(is_own)
    torch.testing.assert_close(cast.put_on(PLAIN), PLAIN * gain + offset, atol=1e-4, rtol=0)
    torch.testing.assert_close(cast.taken_from(PLAIN * gain + offset), PLAIN, atol=1e-4, rtol=0)


def test_a_learned_cast_raises_an_alarm_and_is_repaired():
    model = trained("tint")
    found = find_shortcuts(model, loader(kind="tint"))
    assert alarms(found) == [TAGGED]
    assert found[0].cause == "colour"
    assert "colour cast" in found[0].finding
    assert found[0].flipped == pytest.approx(accuracy(model, plant(PLAIN[~OWN], "tint"), TAGGED), abs=0.2)
    assert draw_evidence(found[0]).width > 600
    repaired = repair(model, loader(kind="tint", seed=0, count=640), found, steps=150, progress=False)
    before, after, clean = (accuracy(one, PLAIN[OWN], TAGGED) for one in (model, repaired, trained()))
    assert after - before > 2 / 3 * (clean - before) > 0.1


def test_a_cast_that_the_model_never_learned_raises_no_alarm():
    assert alarms(find_shortcuts(trained(), loader(kind="tint"))) == []


def test_a_class_that_is_its_colour_raises_no_alarm():
    assert alarms(find_shortcuts(toy.network(), toy.loader())) == []


def test_the_all_clear_says_what_was_looked_for():
    def all_clear(kind):
        return report(ShortcutResult(find_shortcuts(trained(kind), [textures(kind=kind).tensors]), [])).findings[0].text

    assert all_clear(None).endswith("recurring marks, patches and colour casts. Backgrounds need boxes or masks.")
    assert all_clear("any background").endswith("recurring marks, patches, backgrounds and colour casts.")
