"""The search for shortcuts and the repair, on the stand-in accelerator. test_stand_in.py runs this file."""

import copy

import pytest

from hint_lightning.shortcuts import find_shortcuts, repair
from tests.device.chosen import DEVICE
from tests.device.meter import meter
from tests.shortcuts.planted import loader, trained


def on_device(kind, batch_size):
    batches = [[part.to(DEVICE) for part in batch] for batch in loader(batch_size, count=64, kind=kind)]
    return copy.deepcopy(trained(kind)).to(DEVICE), batches


def waits_of(function, *arguments, **options):
    meter.__init__()
    return function(*arguments, **options), meter.waits


@pytest.mark.parametrize("kind", ["moving tag", "background"])
def test_the_cpus_result_and_no_wait_for_a_batch_or_a_step(kind):
    (found, few), (_, many) = (waits_of(find_shortcuts, *on_device(kind, size)) for size in (32, 8))
    expected = find_shortcuts(trained(kind), loader(count=64, kind=kind))
    assert found[0].alarm
    assert [(s.label, s.alarm, s.strength) for s in found] == [(s.label, s.alarm, s.strength) for s in expected]
    assert few == many
    (repaired, few), (_, many) = (
        waits_of(repair, *on_device(kind, size), found[0], steps=steps, progress=False)
        for size, steps in ((32, 1), (8, 3))
    )
    assert next(repaired.parameters()).device == DEVICE
    assert few == many
