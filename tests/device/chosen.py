"""The device that these tests run on: the stand-in, or a GPU with HINT_LIGHTNING_ACCELERATOR=cuda."""

import pytest

from tests import tiny

if tiny.ON_CUDA:
    from tests.device.gpu import DEVICE, trainer_options
else:
    from tests.device.stand_in import DEVICE, trainer_options

stand_in_only = pytest.mark.skipif(tiny.ON_CUDA, reason="needs the stand-in's own clock or rules")

__all__ = ["DEVICE", "stand_in_only", "trainer_options"]
