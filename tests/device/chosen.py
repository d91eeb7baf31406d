"""The device that these tests run on: the stand-in, or a GPU with HINT_LIGHTNING_ACCELERATOR=cuda."""

import pytest

from tests import tiny

IS_REAL = tiny.DEVICE["accelerator"] == "cuda"
if IS_REAL:
    from tests.device.gpu import DEVICE, trainer_options
else:
    from tests.device.stand_in import DEVICE, trainer_options

stand_in_only = pytest.mark.skipif(IS_REAL, reason="needs the stand-in's own clock or rules")

__all__ = ["DEVICE", "IS_REAL", "stand_in_only", "trainer_options"]
