"""More classes than one search can hold."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning import ConfigurationError, ShortcutCallback, find_shortcuts
from hint_lightning.shortcuts.options import ShortcutOptions
from hint_lightning.shortcuts.turns import Turn, turns_needed
from tests import tiny
from tests.shortcuts.planted import TAGGED, loader, trained
from tests.shortcuts.test_callback import fit
from tests.shortcuts.test_search import KIND, alarms


@pytest.mark.parametrize(("classes", "images", "turns"), [(129, 1024, 2), (1000, 1024, 9), (5, 16, 3)])
def test_every_class_has_a_turn_and_no_turn_is_too_large(classes, images, turns):
    assert turns_needed(classes, images) == turns
    due = [Turn(number, followed=[3]).due(range(classes), images) for number in range(turns)]
    assert {label for own in due for label in own} == set(range(classes))
    assert all(len(set(own)) == len(own) <= images // 8 for own in due)
    assert images == 16 or all(3 in own for own in due)


def test_find_shortcuts_reads_the_loader_until_all_classes_are_examined():
    found = find_shortcuts(trained(KIND), loader(kind=KIND), max_images=24)
    assert sorted(suspect.label for suspect in found) == [0, 1, 2, 3]
    assert alarms(found) == [TAGGED]
    with pytest.raises(ConfigurationError, match="need 2 passes, and an iterator"):
        find_shortcuts(trained(KIND), iter(loader(kind=KIND)), max_images=24)


def test_the_callback_goes_round_and_keeps_to_a_class_with_an_alarm(tmp_path):
    callback = ShortcutCallback(max_images=24, strict=True)
    _, (warning,) = fit(tmp_path, [callback], max_epochs=3)
    results = [snapshot.result for snapshot in callback.history]
    assert {suspect.label for result in results for suspect in result.suspects} == {0, 1, 2, 3}
    assert [(result.waiting + len(result.suspects), result.unexamined) for result in results] == [(4, [])] * 3
    assert [[(alarm.label, alarm.since) for alarm in result.alarms] for result in results] == [[(TAGGED, 0)]] * 3
    assert "on the validation images, since epoch 0" in warning
    assert "What to do" in warning


def test_an_alarm_on_probe_data_says_so(tmp_path):
    callback = ShortcutCallback(probe_data=loader(kind=KIND, seed=0).dataset, strict=True)
    with pytest.warns(match="'upright' may be recognised by a shortcut, on probe_data"):
        tiny.trainer(tmp_path, [callback]).validate(tiny.Module(trained(KIND)), loader(), verbose=False)


@pytest.mark.parametrize(
    ("classes", "epochs"),
    [pytest.param(200, 2, marks=pytest.mark.slow), pytest.param(1000, 9, marks=pytest.mark.release)],
)
def test_with_many_classes_the_defaults_examine_all_in_a_few_validations(tmp_path, classes, epochs):
    net = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes))
    data = DataLoader(TensorDataset(torch.rand(10 * classes, 3, 16, 16), torch.arange(10 * classes) % classes), 100)
    callback = ShortcutCallback(strict=True)
    trainer = tiny.trainer(tmp_path, [callback], max_epochs=epochs, limit_train_batches=1)
    trainer.fit(tiny.Module(net), data, data)
    examined = [{suspect.label for suspect in snapshot.result.suspects} for snapshot in callback.history]
    assert max(map(len, examined)) <= 128
    assert len(set().union(*examined)) >= classes - 1  # the untrained model may take every image for one class


def test_large_images_stop_at_half_a_gibibyte_unless_the_user_asks_for_more():
    assert [ShortcutOptions().limit(12 * side**2) for side in (64, 224, 512)] == [1024, 891, 170]
    assert ShortcutOptions(max_images=2000).limit(12 * 512**2) == 2000
