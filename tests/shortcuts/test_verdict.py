"""A trial's pictures, and the verdict on what a model saw in them, worked out by hand."""

import numpy as np
import pytest
import torch

from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.trials import BackgroundTrial, PatchTrial
from hint_lightning.shortcuts.verdict import TrialOutcome


def outcome(kind, images, flipped, covered, lost):
    """Of so many hosts of class 0, some turn into class 1 with the part, and some when its place is only covered."""
    rows, before = np.arange(images), np.zeros(images, dtype=int)
    shared = None, 1, rows, rows, before
    trial = BackgroundTrial(*shared) if kind == "background" else PatchTrial(*shared, None, kind == "mark" or None)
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
        ("patch", 40, 36, 4, 20, 0.3, True),
        ("patch", 40, 36, 4, 4, 0.3, False),  # the class does not need it
        ("patch", 40, 12, 0, 40, 0.1125, False),  # a real object flips as many
        ("background", 40, 36, 4, 20, 0.3, True),
        ("background", 40, 36, 4, 4, 0.3, False),
    ],
)
def test_the_rule(kind, images, flipped, covered, lost, strength, alarm):
    found = outcome(kind, images, flipped, covered, lost)
    assert (found.kind, found.strength, found.alarm) == (kind, pytest.approx(strength), alarm)


def test_each_picture_of_a_background_trial_has_the_right_object_and_ground():
    """Image i has the value i on the ground, and 10 + i on its object."""
    objects = torch.zeros(5, 8, 8, dtype=torch.bool)
    objects[:, 3:5, 3:5] = True
    pictures = (torch.arange(5.0)[:, None, None] + 10 * objects)[:, None]
    kept = KeptImages(pictures, objects, np.array([1, 1, 0, 0, 0]), np.array([3, 2]), [])
    trial = BackgroundTrial(kept, 1, np.array([0, 1]), np.array([2, 3, 4]), np.zeros(3))
    for found, things, grounds in (
        (trial.pasted(3), [12, 13, 14], [0, 1, 0]),
        (trial.controls(3), [12, 13, 14], [4, 2, 3]),
        (trial.removed(2), [10, 11], [2, 3]),
    ):
        expected = [torch.where(objects[:1], thing, ground) for thing, ground in zip(things, grounds, strict=True)]
        torch.testing.assert_close(found, torch.stack(expected).float())
