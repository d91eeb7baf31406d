"""The search for patterns, on the stand-in accelerator. test_stand_in.py runs this file."""

import torch

from hint_lightning import find_patterns
from tests import tiny
from tests.device.chosen import DEVICE
from tests.device.shortcuts_on_stand_in import waits_of


def test_the_cpus_result_and_no_wait_for_a_batch():
    def on_device(size):
        batches = [[part.to(DEVICE) for part in batch] for batch in tiny.loader(batch_size=size)]
        return waits_of(find_patterns, tiny.network().to(DEVICE), batches, count=6, progress=False)

    (found, few), (_, many) = on_device(32), on_device(8)
    expected = find_patterns(tiny.network(), tiny.loader(), count=6, progress=False)
    torch.testing.assert_close(
        [found.directions, found.pushes], [expected.directions, expected.pushes], atol=1e-4, rtol=0
    )
    assert few == many
