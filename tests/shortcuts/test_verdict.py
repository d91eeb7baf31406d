"""A trial's pictures, and the verdict on what a model saw in them, worked out by hand."""

import numpy as np
import pytest
import torch

from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.trials import BackgroundTrial, ColourTrial, PatchTrial
from hint_lightning.shortcuts.verdict import TrialOutcome


def outcome(kind, images, flipped, covered, lost, is_learned=True):
    """Of so many hosts of class 0, some turn into class 1 with the part, and some when its place is only covered."""
    rows, before = np.arange(images), np.zeros(images, dtype=int)
    shared = None, 1, rows, rows, before, is_learned
    trial = {
        "mark": PatchTrial(*shared, None, True),
        "patch": PatchTrial(*shared, None),
        "background": BackgroundTrial(*shared),
        "cast": ColourTrial(*shared, None, True),
        "own colour": ColourTrial(*shared, None, False),
    }[kind]
    return TrialOutcome(trial, 1 * (rows < flipped), 1 * (rows < covered), before + 1, 1 * (rows >= lost))


@pytest.mark.parametrize(
    ("kind", "images", "flipped", "covered", "lost", "strength", "alarm"),
    [
        ("mark", 40, 20, 4, 0, 0.4, True),
        ("mark", 40, 0, 4, 20, 0.4, True),
        ("mark", 40, 20, 20, 20, 0, False),  # any edit does as much
        ("mark", 400, 56, 0, 0, 0.14, False),  # sure, but small
        ("mark", 10, 3, 0, 0, 0.3, False),  # Fisher's p is 0.105
        ("mark", 10, 4, 0, 0, 0.4, True),  # and here 0.043
        ("patch", 40, 36, 4, 20, 0.2, True),
        ("patch", 40, 36, 4, 4, 0.2, False),  # the class does not need it
        ("patch", 40, 20, 0, 40, 0.125, False),  # a real object flips as many
        ("background", 40, 16, 4, 8, 0.3, True),
        ("background", 40, 16, 4, 2, 0.3, False),  # its own class does as well without
        ("background", 40, 5, 0, 40, 0.125, False),  # a usual habitat flips as many
        ("cast", 40, 20, 4, 0, 0.4, True),
        ("cast", 40, 4, 4, 4, 0, False),  # the model ignores it
        ("own colour", 40, 40, 0, 40, 0, False),
    ],
)
def test_the_rule(kind, images, flipped, covered, lost, strength, alarm):
    found = outcome(kind, images, flipped, covered, lost)
    assert (found.kind, found.strength, found.alarm) == (kind, pytest.approx(strength), alarm)


def test_only_a_mark_or_a_cast_raises_an_alarm_before_the_class_is_learned():
    kinds = ("mark", "cast", "patch", "background")
    assert [outcome(kind, 40, 36, 4, 20, is_learned=False).alarm for kind in kinds] == [True, True, False, False]


def test_each_picture_of_a_background_trial_has_the_right_object_and_ground():
    """Image i has the value i on the ground, and 10 + i on its object."""
    objects = torch.zeros(5, 8, 8, dtype=torch.bool)
    objects[:, 3:5, 3:5] = True
    pictures = (torch.arange(5.0)[:, None, None] + 10 * objects)[:, None]
    kept = KeptImages(pictures, objects, np.array([1, 1, 0, 0, 0]), np.array([3, 2]), [])
    trial = BackgroundTrial(kept, 1, np.array([0, 1]), np.array([2, 3, 4]), np.zeros(3), True)
    for found, things, grounds in (
        (trial.pasted(np.arange(3)), [12, 13, 14], [0, 1, 0]),
        (trial.controls(np.arange(3)), [12, 13, 14], [4, 2, 3]),
        (trial.removed(np.arange(2)), [10, 11], [2, 3]),
    ):
        expected = [torch.where(objects[:1], thing, ground) for thing, ground in zip(things, grounds, strict=True)]
        torch.testing.assert_close(found, torch.stack(expected).float())
